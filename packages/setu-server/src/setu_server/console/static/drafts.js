// Has the server keep the builder's edit. The browser stores none of it, since it may hold a secret:
// an edit that cannot be sent waits in this page, which then tries until it can.
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let id, edit, sending;
let unsent = false;

function show(state) {
  document.body.dataset.draft = state;
}

async function put() {
  const request = { method: "PUT", headers: { "Content-Type": "application/json" } };
  const signal = AbortSignal.timeout(30_000);
  const reply = await fetch(`/api/drafts/${id}`, { ...request, signal, body: JSON.stringify(edit) });
  return reply.status;
}

async function send() {
  let interrupted = false;
  while (unsent) {
    const sent = edit;
    const status = await put().catch(() => 0);
    if (status === 204) {
      unsent = edit !== sent;
    } else if (status && status !== 401 && status < 500) {
      return show("refused");
    } else {
      // The live connection would reload the page as soon as it came back, before the edit is sent.
      if (status !== 401) socket.disconnect();
      interrupted = true;
      show(status === 401 ? "signed-out" : "offline");
    }
    if (unsent) await pause(status === 204 ? 300 : 1000);
  }
  interrupted ? location.reload() : show("kept");
}

// A form that cannot reach the server must not seem to take a change.
function freeze() {
  const lost = !navigator.onLine || !socket.connected;
  document.querySelectorAll(".workbench, .builder-actions").forEach((each) => (each.inert = lost));
}

window.drafts = {
  start(draftId, first) {
    [id, edit] = [draftId, first];
    for (const event of ["connect", "disconnect"]) socket.on(event, freeze);
    for (const event of ["online", "offline"]) addEventListener(event, freeze);
  },
  keep(changes) {
    [edit, unsent] = [{ ...edit, ...changes }, true];
    history.replaceState(null, "", `?draft=${id}`);
    if (!sending) show("sending");
    sending ??= send().finally(() => (sending = null));
  },
  async finish(address) {
    await sending;
    unsent = false;
    await fetch(`/api/drafts/${id}`, { method: "DELETE" }).catch(() => {});
    location.assign(address);
  },
};

window.signInAgain = () => {
  const next = location.pathname + location.search;
  if (!unsent) location.assign(`/signin?${new URLSearchParams({ next })}`);
};

addEventListener("beforeunload", (event) => unsent && event.preventDefault());
