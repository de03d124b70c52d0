// Shows an error, and its place in the constraint. Focus stays where it is.

import {$, make} from "./dom.js";
import {locate} from "./locate.js";

const EXCERPT_MARGIN = 40;  // characters on either side
const LINES_ABOVE = 3;

export function clearTrouble() {
  $("error").textContent = "";
  $("place").hidden = true;
}

/** `source` is the constraint that was sent, if the error is about that. */
export function showTrouble(error, source) {
  $("error").textContent = error.message;
  if (error.code === "invalid_api_key") $("key-row").hidden = false;
  const place = source === $("constraint").value ? locate(error.message, source) : null;
  if (place) showPlace(source, place);
  $("trouble").scrollIntoView({block: "nearest"});
}

function showPlace(source, {start, end}) {
  const box = $("constraint");
  const lines = source.slice(0, start).split("\n");
  const before = lines.at(-1);
  const [after] = source.slice(end, end + EXCERPT_MARGIN).split("\n");
  const mark = make("mark", {}, source.slice(start, end).trim() || " ");
  $("excerpt").replaceChildren(before.slice(-EXCERPT_MARGIN).trimStart(), mark, after);

  const column = Array.from(before).length + 1;
  $("go-to-place").textContent = `Go to line ${lines.length}, column ${column}`;
  $("go-to-place").onclick = () => {
    box.setSelectionRange(start, end);
    box.focus();
  };
  $("place").hidden = false;
  box.scrollTop = (lines.length - 1 - LINES_ABOVE) * parseFloat(getComputedStyle(box).lineHeight);
}
