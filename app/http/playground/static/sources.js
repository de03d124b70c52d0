// Shows the document with each value's source marked, and lights up a value with its source.

import {$, make} from "./dom.js";

/** `rows` has the table's row for each pointer. */
export function showSources(text, sources, rows) {
  const characters = Array.from(text.replaceAll("\f", "\n"));  // sources count code points
  const entries = Object.entries(sources);
  const edges = new Set([0, characters.length, ...entries.flatMap(([, {start, end}]) => [start, end])]);
  const cuts = [...edges].sort((first, second) => first - second);

  // Sources may overlap, so a piece between two cuts may belong to several.
  const marksByPointer = new Map(entries.map(([pointer]) => [pointer, []]));
  const pieces = cuts.slice(1).map((end, index) => {
    const start = cuts[index];
    const piece = characters.slice(start, end).join("");
    const owners = entries.filter(([, source]) => source.start <= start && end <= source.end);
    if (!owners.length) return piece;
    const mark = make("mark", {title: owners.map(([pointer]) => pointer).join(", ")}, piece);
    for (const [pointer] of owners) marksByPointer.get(pointer).push(mark);
    return mark;
  });
  $("document").replaceChildren(...pieces);
  $("document").hidden = false;
  for (const [pointer, marks] of marksByPointer) link(rows.get(pointer), marks);
}

function link(row, marks) {
  function light() {
    for (const lit of document.querySelectorAll(".lit")) lit.classList.remove("lit");
    for (const node of [row, ...marks]) node.classList.add("lit");
  }
  function reveal() {
    light();
    $("document").scrollTop = marks[0].offsetTop - $("document").clientHeight / 2;
  }
  Object.assign(row, {tabIndex: 0, onpointerenter: reveal, onfocus: reveal});
  for (const mark of marks) mark.onpointerenter = light;
}
