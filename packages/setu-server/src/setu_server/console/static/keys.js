// "/" goes to the search box, and Ctrl+S presses Save.
addEventListener("keydown", (event) => {
  const save = event.key === "s" && (event.ctrlKey || event.metaKey);
  const search = event.key === "/" && !event.target.closest("input, textarea, [contenteditable]");
  const target = (save || search) && document.querySelector(save ? ".save" : ".search input");
  if (!target) return;
  event.preventDefault();
  save ? target.click() : target.focus();
});

// Enter in a dialog's plain input presses its main button.
addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter" && target.matches("input:not([role=combobox])")) {
    target.closest(".q-dialog")?.querySelector(".submit")?.click();
  }
});

// A page redraws itself as the server's state moves. The focus then goes to the same control anew.
const CONTROLS = "a[href], button";
const describe = (control) =>
  [control.getAttribute("href"), control.ariaLabel ?? control.textContent].join();
const rowOf = (control) => control.closest("tr")?.cells[0].textContent;
let focused = null;
addEventListener("focusin", ({ target }) => {
  focused = target.matches(CONTROLS) && { target, name: describe(target), row: rowOf(target) };
});
addEventListener("pointerdown", () => (focused = null));
new MutationObserver(() => {
  if (!focused || focused.target.isConnected || document.activeElement !== document.body) return;
  const near = [...document.querySelectorAll(CONTROLS)].filter((c) => rowOf(c) === focused.row);
  const same = near.find((control) => describe(control) === focused.name);
  (same ?? (focused.row ? near.at(-1) : null))?.focus({ preventScroll: true });
}).observe(document.body, { childList: true, subtree: true });
