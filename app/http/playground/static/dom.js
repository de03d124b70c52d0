export const $ = id => document.getElementById(id);

/** Strings among the children become text nodes, so no text of a user's or a model's is markup. */
export function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
