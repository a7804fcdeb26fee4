// The views, in the order of the menu whose place is also their key. Each is an object with:
//
//   title, icon            the icon is a path on a grid of 24
//   key                    for those past the ninth
//   isForApprovers         whether it is shown to an approver who is no admin
//   hasRange               whether it reads `page.range`
//   alerts(state)          optional: the number beside its name, or a text such as "99+"
//   load(page)             optional: fetches what it shows, at every update
//   render(page, loaded)   all its content, forms included; the shell applies the difference
//
// `page` has the link's `query`, the gateway's `state`, `range`, `refresh()` to load again,
// and `redraw()` to render again without loading.

import { breakers } from "./breakers.js";
import { call } from "./call.js";
import { callers } from "./callers.js";
import { changes } from "./changes.js";
import { drift } from "./drift.js";
import { errors } from "./errors.js";
import { overview } from "./overview.js";
import { pipelines } from "./pipelines.js";
import { plugins } from "./plugins.js";
import { runs } from "./runs.js";
import { traces } from "./traces.js";

export const VIEWS = {
  overview,
  breakers,
  errors,
  pipelines,
  traces,
  plugins,
  call,
  callers,
  drift,
  changes,
  runs,
};
