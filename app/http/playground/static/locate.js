// Finds the place in a constraint that an error's message speaks of.

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],]|[^\s{}[\],:"]+/g;

/** Return its start and end as indexes into `source`, or null if the message names none. */
export function locate(message, source) {
  const byte = /^the schema is not JSON.*\(byte (\d+)\)/.exec(message);
  if (byte) {
    const before = new TextEncoder().encode(source).slice(0, Number(byte[1]));
    return characterAt(source, new TextDecoder().decode(before, {stream: true}).length);
  }
  const position = /^invalid regex at position (\d+)/.exec(message);
  if (position) return characterAt(source, lengthOfFirst(source, Number(position[1])));

  const pointerStart = message.indexOf("#/");
  const line = /\bline (\d+),? col(?:umn)? (\d+)/.exec(message);
  if (line && (pointerStart < 0 || line.index < pointerStart)) {
    return atLineAndColumn(source, Number(line[1]), Number(line[2]));
  }
  return pointerStart < 0 ? null : atPointer(source, message.slice(pointerStart + 1));
}

/** The server counts code points, and JavaScript counts UTF-16 units. */
const lengthOfFirst = (text, count) => Array.from(text).slice(0, count).join("").length;

function characterAt(source, start) {
  return {start, end: start + lengthOfFirst(source.slice(start, start + 2), 1)};
}

function atLineAndColumn(source, line, column) {
  const lines = source.split("\n");
  const lineStart = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  return characterAt(source, lineStart + lengthOfFirst(lines[line - 1] ?? "", column - 1));
}

/** `text` begins with a JSON Pointer. Keys may hold spaces, so the longest that fits is meant. */
function atPointer(source, text) {
  let best = null;
  for (const place of placesIn(source)) {
    const fits = text.startsWith(place.pointer) && !/\w/.test(text.charAt(place.pointer.length));
    if (place.pointer && fits && place.pointer.length >= (best?.pointer.length ?? 0)) best = place;
  }
  return best;
}

/** Yield each key of a JSON text, and the first token of each item, with its pointer. */
function* placesIn(source) {
  const open = [];
  for (const {0: token, index: start} of source.matchAll(JSON_TOKEN)) {
    const parent = open.at(-1);
    if (token === "}" || token === "]") {
      open.pop();
    } else if (token === "," && parent) {
      parent.count += 1;
      parent.child = null;
    } else if (parent && parent.child === null) {
      const step = parent.isObject ? escaped(JSON.parse(token)) : parent.count;
      parent.child = `${parent.pointer}/${step}`;
      yield {pointer: parent.child, start, end: start + token.length};
    }
    if (token === "{" || token === "[") {
      open.push({pointer: parent?.child ?? "", isObject: token === "{", count: 0, child: null});
    }
  }
}

const escaped = key => key.replaceAll("~", "~0").replaceAll("/", "~1");
