// Times in the browser's own zone, and lengths as the command line writes them.

export const HOUR = 3600;
export const DAY = 24 * HOUR;

const UNITS = [["d", DAY], ["h", HOUR], ["m", 60], ["s", 1]];
const DAY_AND_TIME = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
const WRITTEN_TIME = /\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)/g;

export const epoch = (text) => Date.parse(text) / 1000;
export const iso = (seconds) => new Date(Math.floor(seconds) * 1000).toISOString().replace(".000", "");
export const now = () => Date.now() / 1000;

export function span(seconds) {
  if (seconds < 9.95) return `${seconds.toFixed(1)}s`;
  let rest = Math.round(seconds);
  const parts = [];
  for (const [unit, size] of UNITS) {
    if (rest >= size) parts.push(`${Math.floor(rest / size)}${unit}`);
    rest %= size;
  }
  return parts.slice(0, 2).join(" ");
}

export const moment = (seconds, parts = DAY_AND_TIME) =>
  new Date(seconds * 1000).toLocaleString(undefined, { ...parts, hourCycle: "h23" });

export const during = ({ start, end }) => `${moment(epoch(start))} to ${moment(epoch(end))}`;

// The server writes the times in its messages in its own zone.
export const inOwnZone = (text) => text.replace(WRITTEN_TIME, (time) => moment(epoch(time.replace(" ", "T"))));

export function timeLeft({ status, starts, expires }) {
  if (status === "down") return "";
  if (epoch(starts) > now()) return `starts in ${span(epoch(starts) - now())}`;
  if (!expires) return "no end";
  return epoch(expires) > now() ? `${span(epoch(expires) - now())} left` : "ended";
}

// The attributes of a field for a length, of up to a year.
export const hoursInput = (value) =>
  ({ name: "hours", type: "number", value, min: 0.01, max: 365 * 24, step: "any", required: true });

export const percent = (part, whole) => `${Math.min(Math.max(part / whole, 0), 1) * 100}%`;
