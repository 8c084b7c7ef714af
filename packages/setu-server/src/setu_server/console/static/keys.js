// "/" goes to the search box. Ctrl+S presses Save or, in a dialog, its main button.
addEventListener("keydown", (event) => {
  const save = event.key === "s" && (event.ctrlKey || event.metaKey);
  const search = event.key === "/" && !event.target.closest("input, textarea, [contenteditable]");
  if (!save && !search) return;
  const dialog = [...document.querySelectorAll(".q-dialog")].at(-1);
  const target = (dialog ?? document).querySelector(save ? ".save, .submit" : ".search input");
  if (target || (save && dialog)) event.preventDefault();
  target?.focus(); // a picker takes what was typed into it when the focus leaves
  if (save) target?.click();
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
