// Writes each <time> in the browser's own zone, with the seconds and the zone under the pointer.
const format = (options) => new Intl.DateTimeFormat(undefined, options);
const clock = format({ hour: "numeric", minute: "2-digit" });
const exact = format({ timeStyle: "medium" });
const whole = format({ dateStyle: "full", timeStyle: "long" });
const near = format({ day: "numeric", month: "short" });
const far = format({ day: "numeric", month: "short", year: "numeric" });
const DAYS = { "-1": "Yesterday", 0: "Today", 1: "Tomorrow" };
const dayOf = (at) => Date.UTC(at.getFullYear(), at.getMonth(), at.getDate()) / 864e5;

function write() {
  const now = new Date();
  for (const time of document.querySelectorAll("time[datetime]")) {
    const at = new Date(time.dateTime);
    const date = Math.abs(at - now) < 180 * 864e5 ? near : far;
    const hour = (time.classList.contains("seconds") ? exact : clock).format(at);
    const words = `${DAYS[dayOf(at) - dayOf(now)] ?? `${date.format(at)},`} ${hour}`;
    if (time.textContent !== words) time.textContent = words;
    time.title = whole.format(at);
  }
}

const changes = { childList: true, subtree: true, attributeFilter: ["datetime"] };
new MutationObserver(write).observe(document.body, changes);
setInterval(write, 60_000);
write();
