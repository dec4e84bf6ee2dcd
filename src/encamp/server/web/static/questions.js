// What to ask before something is deleted. A question's `doomed` lists all that would go.

import { whose } from "./operations.js";
import { epoch, moment } from "./time.js";

const MOST_NAMED = 30;

export function listed(names) {
  const rest = names.length > MOST_NAMED ? ` and ${names.length - MOST_NAMED} more` : "";
  return names.slice(0, MOST_NAMED).join(", ") + rest;
}

const isBooked = (machine) => machine.provider === "pool";
const named = (machine) => (isBooked(machine) ? `${machine.name} (${machine.id})` : machine.name);
const sentence = (start, names, end = "") => names.length > 0 && `${start} ${listed(names)}.${end}`;

export const isSnapshotPart = ({ key }) => key.startsWith("snapshots.");
export const isOnlyBooked = (status) => status.starts != null && !status.resources.length && status.status !== "down";

// `underWay` are the operations that it cuts short.
export function aboutDown(status, underWay) {
  const { id, owner, name, starts, expires, bookings, resources, snapshots, image } = status;
  const hosts = bookings.flatMap((booking) => booking.hosts);
  const ours = resources.filter(({ provider, external }) => provider && provider !== "pool" && !external);
  const doomed = [id, ...hosts, ...ours.map(({ key }) => key)];
  const cutShort = sentence("This cancels", underWay.map(({ action, actor }) => `the ${action} by ${actor}`));
  if (isOnlyBooked(status)) {
    const window = `It is from ${moment(epoch(starts))} to ${moment(epoch(expires))}.`;
    const details = [window, sentence("Others can then book", hosts), cutShort];
    return { doomed, title: `Cancel the booking ${whose(owner, name)}?`, details, yes: "Give it up", no: "Keep it" };
  }
  const kinds = [...Map.groupBy(ours.filter((each) => !isSnapshotPart(each)), ({ kind }) => kind)].map(([kind, members]) => {
    const names = members.map(({ key }) => key.slice(key.indexOf(".") + 1));
    const exception = kind === "volume" ? " One that the file retains stays." : "";
    return sentence(`This deletes the ${kind}${names.length > 1 ? "s" : ""}`, names, exception);
  });
  const saved = sentence(`This deletes the snapshot${snapshots.length > 1 ? "s" : ""}`, snapshots.map(({ name }) => name));
  const built = image && `The image ${image.name} will have to be built again.`;
  const details = [...kinds, saved, built, sentence("This cleans and gives back", hosts), cutShort];
  return { doomed, title: `Take ${whose(owner, name)} down?`, details, yes: "Take it down", no: "Keep it" };
}

// Returns null if nothing would go.
export function aboutScale({ owner, name, machines, clusters }, group, count) {
  const members = machines.filter(({ groups }) => groups[0] === group);
  if (members.length <= count) return null;
  const isCluster = clusters.some((cluster) => `${cluster.name}-node` === group);
  const leaving = isCluster ? members : members.slice(count);
  const verb = leaving.every(isBooked) ? "gives back" : "deletes";
  const share = isCluster ? ` ${members.length - count} of` : ""; // a cluster chooses its nodes by their health
  return {
    doomed: leaving.map(named),
    title: `Scale ${group} of ${whose(owner, name)} from ${members.length} to ${count}?`,
    details: [sentence(`This ${verb}${share}`, leaving.map(named))],
    yes: "Scale it down",
    no: "Keep it",
  };
}
