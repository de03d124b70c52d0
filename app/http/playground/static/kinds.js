// What each task sends. `slot` names the draft that holds its constraint, and `param` its field.

const ANSWER = {temperature: 0, max_tokens: 512, on_length: "close"};

const lines = text => text.split("\n").map(line => line.trim()).filter(Boolean);

export const KINDS = {
  extract: {
    path: "extract",
    slot: "schema",
    param: "schema",
    title: "JSON Schema of the record",
    body: ({prompt, file}, schema) => ({
      ...(file ? {file: file.url} : {text: prompt}),
      schema,
      on_length: "close",
    }),
  },
  json: {
    path: "generate/json",
    slot: "schema",
    param: "schema",
    title: "JSON Schema",
    body: ({prompt}, schema) => ({prompt, schema, ...ANSWER, confidence: true}),
  },
  regex: {
    path: "generate/regex",
    slot: "regex",
    param: "regex",
    title: "Regex",
    body: ({prompt}, regex) => ({prompt, regex, ...ANSWER}),
  },
  grammar: {
    path: "generate/grammar",
    slot: "grammar",
    param: "grammar",
    title: "Grammar, in GBNF or Lark",
    body: ({prompt}, grammar) => ({prompt, grammar, ...ANSWER}),
  },
  bundled: {
    path: "generate/grammar",
    slot: "bundled",
    body: ({prompt}, name) => ({prompt, name, ...ANSWER}),
  },
  choice: {
    path: "generate/choice",
    slot: "choices",
    title: "Choices, one to a line",
    body: ({prompt}, choices) => ({prompt, choices: lines(choices), ...ANSWER}),
  },
};

export function callFor(draft) {
  const kind = KINDS[draft.kind];
  return {path: kind.path, body: kind.body(draft, draft.constraints[kind.slot])};
}
