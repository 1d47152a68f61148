"use strict";
const byId = (id) => document.getElementById(id);
const results = [...document.querySelectorAll(".result")];
const standings = [...document.querySelectorAll("button[data-standing]")];
let standing = "";

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const verdict = byId("verdict").value;
  for (const result of results) {
    result.hidden = !(
      (!standing || result.classList.contains(standing)) &&
      (!verdict || result.dataset.verdict === verdict) &&
      words.every((word) => result.dataset.words.includes(word))
    );
  }
  byId("nothing").hidden = results.some((result) => !result.hidden);
}

function openLinked() {
  const result = byId(location.hash.slice(1));
  if (results.includes(result)) result.open = true;
}

for (const button of standings) {
  button.addEventListener("click", () => {
    standing = button.dataset.standing;
    for (const each of standings) each.setAttribute("aria-pressed", each === button);
    filter();
  });
}
byId("search").addEventListener("input", filter);
byId("verdict").addEventListener("change", filter);
byId("expand").addEventListener("click", ({ target }) => {
  const open = target.textContent === "Expand all";
  for (const result of results) result.open = open && !result.hidden;
  target.textContent = open ? "Collapse all" : "Expand all";
});
for (const command of navigator.clipboard ? document.querySelectorAll(".curl pre") : []) {
  const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  });
  command.after(button);
}
addEventListener("hashchange", openLinked);
document.querySelector("nav").hidden = false;
openLinked();
