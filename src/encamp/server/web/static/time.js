// Times in the browser's own zone, and lengths as the command line writes them.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export const epoch = (text) => Date.parse(text) / 1000;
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

export const moment = (seconds, parts = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" }) =>
  new Date(seconds * 1000).toLocaleString(undefined, { ...parts, hourCycle: "h23" });

export const clock = (seconds) => moment(seconds, { hour: "2-digit", minute: "2-digit", second: "2-digit" });

export function timeLeft({ status, starts, expires }) {
  if (status === "down") return "";
  if (status === "scheduled" && epoch(starts) > now()) return `starts in ${span(epoch(starts) - now())}`;
  if (!expires) return "no end";
  return epoch(expires) > now() ? `${span(epoch(expires) - now())} left` : "ended";
}

export const percent = (part, whole) => `${Math.min(Math.max(part / whole, 0), 1) * 100}%`;
