"use strict";
// Text from a run enters the page only as text nodes.
const pairs = JSON.parse(document.getElementById("pairs").textContent);
const names = new Map(JSON.parse(document.getElementById("names").textContent));
const filters = new Map();
let matching = pairs;
let position = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function taskText(half) {
  return half.task.map(([text]) => text).join("");
}

function taskCell(half, index) {
  const words = half.task.map(([text, changed]) => (changed ? element("mark", "", text) : text));
  const title = `${index ? "Perturbed" : "Original"} · ${half.verdict}`;
  return element("div", "task", element("div", "verdict", title), ...(words.length ? words : ["(blank)"]));
}

function stepCell(half, step, parts) {
  const cell = element("div", step === parts ? "parts" : "");
  if (step < half.actions.length) {
    cell.append(element("div", "action", `${step}  ${half.actions[step] || "(no action)"}`));
    if (half.replies[step]) {
      cell.append(element("details", "", element("summary", "", "reply"), element("div", "note", half.replies[step])));
    }
    cell.append(element("div", "note", half.notes[step] ?? ""));
  }
  return cell;
}

function sideBySide({ halves, parts }) {
  const grid = element("div", "halves", ...halves.map(taskCell));
  if (halves[0].opening) grid.append(...halves.map((half) => element("div", "note", half.opening)));
  const steps = Math.max(...halves.map((half) => half.actions.length));
  for (let step = 0; step < steps; step++) grid.append(...halves.map((half) => stepCell(half, step, parts)));
  return grid;
}

function show(wanted) {
  position = matching.length && (wanted + matching.length) % matching.length;
  const pair = matching[position];
  const view = document.getElementById("pair");
  document.getElementById("position").textContent = pair ? `${position + 1} of ${matching.length}` : "No pair matches.";
  view.replaceChildren();
  if (pair) {
    const kind = (pair.kind || pair.perturbation) + (pair.unverified ? " (unverified)" : "");
    view.append(element("p", "hint", [pair.env, pair.split, names.get(pair.policy), kind, pair.task_id, pair.failure.replaceAll("_", " ")].filter(Boolean).join(" · ")));
    view.append(pair.halves ? sideBySide(pair) : element("p", "note", `${pair.outcome}: ${pair.reason}`));
  }
}

function filter(opening) {
  const sought = search.value.toLowerCase();
  matching = pairs.filter(
    (pair) =>
      [...filters].every(([key, select]) => !select.selectedIndex || select.value === pair[key]) &&
      [pair.task_id, ...(pair.halves ?? []).map(taskText)].some((text) => text.toLowerCase().includes(sought)),
  );
  show(Math.max(0, matching.indexOf(opening)));
}

const bar = document.getElementById("filters");
for (const key of ["env", "split", "policy", "perturbation", "kind", "task_type", "outcome", "failure"]) {
  const values = [...new Set(pairs.map((pair) => pair[key]))].filter(Boolean).sort();
  const select = element("select", "", new Option("all"), ...values.map((value) => new Option(key === "policy" ? names.get(value) : value, value)));
  select.name = key;
  filters.set(key, select);
  bar.append(element("label", "", `${key.replace("_", " ")} `, select));
}
const search = Object.assign(element("input", ""), { type: "search", name: "search" });
bar.append(element("label", "", "task text ", search));
bar.addEventListener("input", filter);
bar.addEventListener("change", filter);
document.getElementById("previous").addEventListener("click", () => show(position - 1));
document.getElementById("next").addEventListener("click", () => show(position + 1));
// The page opens on the pair that its headline shows.
const opening = pairs[document.getElementById("pair").dataset.opening];
filters.get("policy").value = opening.policy;
filter(opening);
