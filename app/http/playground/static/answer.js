// Shows one answer as its events arrive.

import {parseExactly} from "./api.js";
import {$, make} from "./dom.js";
import {showSources} from "./sources.js";

const FLAGS = {
  unsupported: "not in the document",
  closed: "cut short or filled in",
  ambiguous: "can be read in two ways",
};

export class Answer {
  #rows = new Map();  // by JSON Pointer
  #started = performance.now();
  #sentText;

  constructor(sentText) {
    this.#sentText = sentText;
    for (const id of ["fields", "notice", "reasoning", "text"]) $(id).replaceChildren();
    for (const id of ["table", "document", "reasoning"]) $(id).hidden = true;
  }

  show(name, json) {
    if (name === "token") $("text").append(JSON.parse(json).text);
    if (name === "field") this.#addField(parseExactly(json));
    if (name === "done") this.#finish(JSON.parse(json));
    if (name === "reasoning") {
      $("reasoning").hidden = false;
      $("reasoning").append(JSON.parse(json).text);
    }
  }

  #addField({pointer, value}) {
    const hasOwnRows = [...this.#rows.keys()].at(-1)?.startsWith(`${pointer}/`);
    if (!hasOwnRows) this.#addRow(pointer, pointer, JSON.stringify(value));
  }

  #addRow(pointer, name, text) {
    const row = make("tr", {}, make("td", {}, name), make("td", {}, text), make("td", {}));
    this.#rows.set(pointer, row);
    $("fields").append(row);
    $("table").hidden = false;
  }

  #finish(reply) {
    if (reply.confidence && !this.#rows.size) this.#addRow("", "the value", reply.text);
    for (const choice of Object.keys(reply.probabilities ?? {})) this.#addRow(choice, "choice", choice);
    for (const [pointer, value] of Object.entries(reply.confidence ?? reply.probabilities ?? {})) {
      this.#rows.get(pointer)?.cells[2].append(make("meter", {value}), `${Math.round(value * 100)}%`);
    }
    for (const [field, flag] of Object.entries(FLAGS)) {
      for (const pointer of reply[field] ?? []) this.#annotate(pointer, "flag", flag);
    }
    if (reply.sources) this.#showSources(reply);
    $("notice").textContent = noticeFor(reply);

    const seconds = (performance.now() - this.#started) / 1000;
    $("progress").textContent = `${reply.usage.completion_tokens} tokens in ${seconds.toFixed(1)} s`;
  }

  #showSources({sources, document}) {
    for (const [pointer, {page}] of Object.entries(sources)) {
      if (page) this.#annotate(pointer, "page", `page ${page}`);
    }
    const text = document ?? this.#sentText;
    const quoted = Object.entries(sources).filter(([, source]) => "start" in source);
    if (text.trim()) showSources(text, Object.fromEntries(quoted), this.#rows);
  }

  #annotate(pointer, className, text) {
    this.#rows.get(pointer)?.cells[1].append(make("span", {className}, text));
  }
}

function noticeFor(reply) {
  const notices = [];
  if (reply.finish_reason === "length") {
    notices.push("The model ran on or repeated itself, so its answer was closed early.");
  }
  if (reply.unread_pages?.length) {
    notices.push(`These pages are scans, and were not read: ${reply.unread_pages.join(", ")}.`);
  }
  return notices.join(" ");
}
