// What replicas report of their CPU, memory and GPU.

import { cpu, memory, total } from "./format.js";

// Replicas often share a GPU, and each reports the whole of it, so those figures do not add up.
const pick = (choose) => (replicas, field) => {
  const known = replicas.map((replica) => replica[field]).filter((value) => value != null);
  return known.length ? choose(...known) : null;
};

const FIGURES = [
  { label: "CPU", field: "cpu_percent", format: cpu, combine: total, always: true },
  { label: "Memory", field: "memory_mb", format: memory, combine: total, always: true },
  { label: "GPU", field: "gpu_percent", format: cpu, combine: pick(Math.max) },
  { label: "GPU memory", field: "gpu_memory_mb", format: memory, combine: total },
  { label: "GPU free", field: "gpu_memory_free_mb", format: memory, combine: pick(Math.min) },
];

/** The figures worth showing for these replicas. `of(some)` gives one as text. */
export function usage(replicas) {
  return FIGURES.filter(({ field, always }) => always || total(replicas, field) != null).map(
    ({ label, field, format, combine }) => ({ label, of: (some) => format(combine(some, field)) }),
  );
}
