// Connects the playground's buttons to the rest.

import {Answer} from "./answer.js";
import {events, request, storedKey, storeKey} from "./api.js";
import {asCurl, asPython} from "./calls.js";
import {$} from "./dom.js";
import {draft} from "./drafts.js";
import {setUpForm} from "./form.js";
import {callFor, KINDS} from "./kinds.js";
import {clearTrouble, showTrouble} from "./trouble.js";

const HEALTH_MILLISECONDS = 1000;

let running = null;

async function run() {
  const {path, body} = callFor(draft);
  const {param} = KINDS[draft.kind];
  const answer = new Answer(body.text);
  clearTrouble();
  setRunning(new AbortController());
  $("progress").textContent = "working…";
  revealAnswer();
  try {
    for await (const [name, json] of events(path, body, running.signal)) answer.show(name, json);
  } catch (error) {
    const wasStopped = error.name === "AbortError";
    $("progress").textContent = wasStopped ? "stopped" : "failed";
    if (!wasStopped) showTrouble(error, param && error.param === param ? body[param] : null);
  } finally {
    setRunning(null);
  }
}

function setRunning(controller) {
  running = controller;
  $("stop").disabled = !running;
  $("run").ariaDisabled = $("answer").ariaBusy = String(Boolean(running));
}

function revealAnswer() {
  $("answer").classList.add("begun");
  const {top} = $("answer").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) $("answer").scrollIntoView();
}

function copy(write) {
  const {path, body} = callFor(draft);
  const url = new URL(path, location.href).href;
  const text = write(url, body, body.file && draft.file, !$("key-row").hidden);
  $("call").textContent = text;
  $("call").hidden = false;
  navigator.clipboard?.writeText(text).catch(() => {});  // it is on the page either way
}

async function showModel() {
  try {
    const {model} = await (await request("health")).json();
    $("model").textContent = model;
  } catch (error) {
    $("model").textContent = error.code === "not_ready" ? error.message : "waiting for the server";
    setTimeout(showModel, HEALTH_MILLISECONDS);
  }
}

async function askForKeyIfNeeded() {
  $("key").value = storedKey();
  const error = await request("grammars").then(() => null, failure => failure);
  $("key-row").hidden = !storedKey() && error?.code !== "invalid_api_key";
}

$("form").onsubmit = event => {
  event.preventDefault();
  if (!running) run();
};
$("stop").onclick = () => running?.abort();
$("curl").onclick = () => copy(asCurl);
$("python").onclick = () => copy(asPython);
$("key").oninput = () => storeKey($("key").value);
setUpForm(showTrouble);
showModel();
askForKeyIfNeeded();
