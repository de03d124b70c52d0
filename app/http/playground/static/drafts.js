// What has been typed. It outlasts a reload, and an example never overwrites it.
// It is kept only for the tab's life, as documents may be private.

import {EXAMPLES} from "./examples.js";
import {KINDS} from "./kinds.js";

const ITEM = "castwell-drafts";

function freshState() {
  const pairs = EXAMPLES.toReversed().map(({kind, constraint}) => [KINDS[kind].slot, constraint]);
  const {kind, prompt} = EXAMPLES[0];
  return {draft: {kind, prompt, file: null, constraints: Object.fromEntries(pairs)}, setAside: []};
}

const state = JSON.parse(sessionStorage.getItem(ITEM)) ?? freshState();

export const draft = state.draft;

export function save() {
  try {
    sessionStorage.setItem(ITEM, JSON.stringify(state));
  } catch {
    // A large file does not fit, and the user still has it.
    sessionStorage.setItem(ITEM, JSON.stringify(state, (key, value) => key === "file" ? null : value));
  }
}

/** The examples, and then the user's own drafts that one of them took the place of. */
export const presets = () => [...EXAMPLES, ...state.setAside];

export function currentPreset() {
  const constraint = draft.constraints[KINDS[draft.kind].slot];
  return presets().find(each => each.kind === draft.kind && each.prompt === draft.prompt
    && each.constraint === constraint && each.file?.url === draft.file?.url);
}

export function load(preset) {
  const slot = KINDS[preset.kind].slot;
  const isTyped = !presets().some(each => each.constraint === draft.constraints[slot]);
  if (!currentPreset()) setAside(draft.kind);
  if (isTyped && KINDS[draft.kind].slot !== slot) setAside(preset.kind);
  Object.assign(draft, {kind: preset.kind, prompt: preset.prompt, file: preset.file ?? null});
  draft.constraints[slot] = preset.constraint;
  save();
}

function setAside(kind) {
  const {prompt, file} = draft;
  const name = `Your draft ${state.setAside.length + 1}: ${file?.name ?? prompt.slice(0, 24)}`;
  state.setAside.push({name, kind, prompt, file, constraint: draft.constraints[KINDS[kind].slot]});
}
