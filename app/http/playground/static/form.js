// Keeps the form and the draft in step.

import {$, make} from "./dom.js";
import {currentPreset, draft, load, presets, save} from "./drafts.js";
import {KINDS} from "./kinds.js";

const DROP_HINT = "Or drop a PDF, DOCX, HTML or text file, or a photo, here.";
const SHOWN_BY_BROWSERS = /^data:image\/(jpeg|png|webp|gif);/;

export function setUpForm(onError) {
  $("kind").onchange = () => change({kind: $("kind").value});
  $("example").onchange = () => {
    load(presets()[$("example").value]);
    show();
  };
  $("prompt").oninput = () => edit(draft, "prompt", $("prompt").value);
  for (const box of [$("constraint"), $("bundled")]) {
    box.oninput = () => edit(draft.constraints, KINDS[draft.kind].slot, box.value);
  }

  $("choose-file").onclick = () => $("file").click();
  $("file").onchange = () => attach($("file").files[0], onError);
  $("remove-file").onclick = () => change({file: null});
  acceptDrops(file => attach(file, onError));
  show();
}

function edit(holder, key, value) {
  holder[key] = value;
  save();
  showPresets();
}

function change(changes) {
  Object.assign(draft, changes);
  save();
  show();
}

function attach(file, onError) {
  if (!file) return;
  const reader = new FileReader();
  reader.onload = () => change({kind: "extract", file: {name: file.name, url: reader.result}});
  reader.onerror = () => onError(new Error(`${file.name} cannot be read. Is it a folder?`));
  reader.onloadend = () => { $("file").value = ""; };
  reader.readAsDataURL(file);
}

function acceptDrops(onFile) {
  const light = isOn => document.body.classList.toggle("dragging", isOn);
  const forFiles = handle => event => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    handle(event);
  };
  document.ondragover = forFiles(() => light(true));
  document.ondragleave = () => light(false);
  document.ondrop = forFiles(event => {
    light(false);
    onFile(event.dataTransfer.files[0]);
  });
}

function show() {
  const {slot, title} = KINDS[draft.kind];
  const extracts = draft.kind === "extract";
  $("kind").value = draft.kind;
  $("prompt").value = draft.prompt;
  $("prompt-title").textContent = extracts ? "Document" : "Prompt";
  $("prompt-row").hidden = extracts && Boolean(draft.file);

  $("file-row").hidden = !extracts;
  $("file-name").textContent = draft.file?.name ?? DROP_HINT;
  $("remove-file").hidden = !draft.file;
  $("photo").hidden = !(extracts && SHOWN_BY_BROWSERS.test(draft.file?.url));
  if (!$("photo").hidden) $("photo").src = draft.file.url;

  $("constraint-row").hidden = slot === "bundled";
  $("bundled-row").hidden = slot !== "bundled";
  $("constraint-title").textContent = title ?? "";
  $(slot === "bundled" ? "bundled" : "constraint").value = draft.constraints[slot];
  showPresets();
}

function showPresets() {
  const current = currentPreset();
  const options = presets().map((preset, value) => {
    return make("option", {value, selected: preset === current}, preset.name);
  });
  const own = make("option", {selected: !current, disabled: true, hidden: true}, "Your own");
  $("example").replaceChildren(own, ...options);
}
