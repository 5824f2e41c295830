// The shapes in docs/monitor-api.md, for the type checker.

type Role = "clinician" | "display" | "administrator" | "auditor";
type Priority = "high" | "medium" | "low";
type SignalState = "live" | "sensor_off" | "stale";
type BedState = SignalState | "backfill" | "gap";
type WaveKind = "ecg" | "pleth" | "resp" | "pressure" | "other";

interface About {
  version: string;
  oidc: string | null;
  administration: boolean;
}

interface Session {
  name: string;
  role: Role;
  wards: string[];
  csrf: string;
  idle_s: number | null;
  emergency: { ward: string; until: number } | null;
}

interface Ward {
  name: string;
  allowed: boolean;
}

interface Vital {
  value: number | null;
  state: SignalState;
  time: number;
  derived: boolean;
  spot: boolean;
  low?: number | null;
  high?: number | null;
}

interface WaveName {
  signal: string;
  kind: WaveKind;
  unit: string;
}

interface PatientName {
  id: number;
  name: string;
  mrn: string | null;
}

interface Bed {
  id: string;
  ward: string;
  name: string;
  state: BedState;
  time: number | null;
  backfill: boolean;
  gap: boolean;
  unparsed: boolean;
  image: number | null;
  devices: string[];
  patient: PatientName | null;
  vitals: Record<string, Vital | undefined>;
  waves: (WaveName & { state: SignalState })[];
}

interface Alarm {
  id: number;
  kind: string;
  technical: boolean;
  priority: Priority;
  state: "active" | "acknowledged" | "latched" | "ended";
  wards: string[];
  bed: string | null;
  vital: string | null;
  text: string;
  raised: number;
  ended: number | null;
  acknowledged: number | null;
  acknowledged_by: string | null;
  escalated: number | null;
}

interface Samples extends WaveName {
  bed: string;
  time: number;
  rate: number;
  scale: number;
  offset: number;
  samples: (number | null)[];
}

type LiveEvent =
  | { type: "snapshot"; now: number; beds: Bed[]; alarms: Alarm[] }
  | { type: "bed"; bed: Bed }
  | { type: "bed_removed"; id: string }
  | { type: "alarm"; alarm: Alarm }
  | ({ type: "wave" } & Samples)
  | { type: "tick"; now: number; problem: string | null }
  | { type: "bye"; reason: string };

interface Wearer {
  from: number;
  to: number | null;
  patient: PatientName | null;
}

interface Trends {
  step: number;
  vitals: Record<string, [number, number | null, number | null, number | null][] | undefined>;
  patients: Wearer[];
}

interface Run {
  time: number;
  step: number;
  backfill: boolean;
  min: (number | null)[];
  max: (number | null)[] | null;
}

interface WaveHistory {
  waves: (WaveName & { runs: Run[] })[];
  patients: Wearer[];
}

interface Attachment {
  id: number;
  kind: "image" | "unparsed";
  time: number;
  topic: string;
  device: string;
  bytes: number;
  problem: string | null;
}

interface Limit {
  low: number | null;
  high: number | null;
  critical_low: number | null;
  critical_high: number | null;
  delay_s: number;
  priority: Priority;
  latching: "none" | "high" | "all";
}

interface Limits {
  own: Record<string, Limit | undefined>;
  effective: Record<string, Limit | undefined>;
}

interface Assignment {
  id: number;
  device: string;
  from: number;
  to: number | null;
}

interface Patient extends PatientName {
  born: string | null;
  ward: string;
  assignments: Assignment[];
}

interface Device {
  name: string;
  bed: string;
}

interface Gateway {
  name: string;
  health: "online" | "degraded" | "down";
  time: number | null;
  why: string[];
  devices: number | null;
  queued_bytes: number | null;
  oldest_queued_ms: number | null;
  policy_version: number | null;
}

interface Identity {
  name: string;
  role: string;
  home: string;
  topics: string[];
  state: "invited" | "active" | "revoked";
  expires: number | null;
  last_contact: number | null;
}

interface SecurityEvent {
  time: number;
  kind: string;
  gateway: string;
  identity: string | null;
  address: string | null;
  count: number;
  text: string;
}

interface User {
  name: string;
  role: Role;
  wards: string[];
  disabled: boolean;
  oidc: boolean;
  has_password: boolean;
  has_token: boolean;
  last_sign_in: number | null;
}

interface AuditEntry {
  number: number;
  time: number;
  user: string | null;
  role: string | null;
  address: string | null;
  action: string;
  success: boolean;
  wards: string[];
  subject: string | null;
  patients: number[];
  emergency: boolean;
  detail: string;
}

/** What a page is given. `signal` aborts when the person leaves it. */
interface Context {
  about: About;
  session: Session;
  station: import("./public/js/live/station.js").Station;
  query: URLSearchParams;
  signal: AbortSignal;
}
