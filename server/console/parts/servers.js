// The cluster's members.

import { bytes, duration, number, zxid } from "../format.js";
import { badge, code, meter, muted, table } from "./basics.js";

const ROLE_TONES = { leader: "good", candidate: "warn", joining: "warn", unreachable: "bad" };

/** What is wrong with a member, as pairs of a tone and a few words. */
export function troubles({ status }) {
  if (!status) return [["bad", "is unreachable"]];
  const { disk_free_bytes: free, disk_total_bytes: total, slowest_sync_seconds: sync } = status;
  return [
    status.diverged && ["bad", "holds a tree that differs from the leader's"],
    !status.serving && ["bad", "is not serving clients"],
    free < Math.min(total / 10, 10 * 2 ** 30) && ["bad", `has ${bytes(free)} of disk left`],
    status.lag_entries > 1000 && ["warn", `is ${number(status.lag_entries)} entries behind`],
    sync > 0.25 && ["warn", `took ${duration(sync)} to sync its log`],
    ...status.warnings.map((warning) => ["warn", `warns: ${warning}`]),
  ].filter(Boolean);
}

export function serverTable({ members, server }) {
  const known = (show) => (member) => (member.status ? show(member.status) : muted("–"));
  return table(members, {
    Server: (member) => [String(member.id), member.id === server && muted(" (this one)")],
    Role: (member) => badge(member.role, ROLE_TONES[member.role]),
    Address: (member) => member.client_address,
    "Zxid#": known((status) => code(zxid(status.zxid))),
    "Lag#": known((status) => number(status.lag_entries)),
    "Connections#": known((status) => number(status.connections)),
    "Slowest sync#": known((status) => duration(status.slowest_sync_seconds)),
    Disk: known(({ disk_free_bytes: free, disk_total_bytes: total }) => [
      meter(1 - free / total),
      `${bytes(free)} free`,
    ]),
    "Up#": known((status) => duration(status.uptime_seconds)),
    Version: known((status) => muted(status.version)),
  });
}
