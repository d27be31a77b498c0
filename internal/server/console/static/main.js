// Logs in, and then holds the pages together.

import { call, useToken } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { fill, h } from "./dom.js";
import { installPage } from "./install.js";
import { button, field, problemArea, reporting } from "./parts.js";
import { reviewPage } from "./review.js";
import { sessionsPage } from "./sessions.js";
import { beginSignIn, finishSignIn, offered, signOut } from "./signin.js";
import { timelinePage } from "./timeline.js";

// The token is no cookie, so the browser never sends it for another site.
const tokenKey = "mitten.token";
const endedKey = "mitten.ended";

const pages = [
  { name: "approvals", title: "Approvals", make: approvalsPage },
  { name: "timeline", title: "Timeline", make: timelinePage },
  { name: "sessions", title: "Sessions", make: sessionsPage },
  { name: "review", title: "Review", make: reviewPage },
  { name: "install", title: "Install", make: installPage },
];

const brand = () => h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Mitten");

// Both load the page again, which drops all that the token could see.
async function logOut() {
  const failure = await signOut(sessionStorage.getItem(tokenKey)).catch((error) => error);
  sessionStorage.clear();
  if (failure && failure.code !== "unauthenticated") sessionStorage.setItem(endedKey, `this tab is logged out, but its token may hold until it expires: ${failure.message}`);
  location.reload();
}

function tokenEnded(why) {
  sessionStorage.removeItem(tokenKey);
  sessionStorage.setItem(endedKey, why);
  location.reload();
}

async function logIn(token) {
  if (!/^[!-~]{1,200}$/.test(token)) throw new Error("that is not a token: one starts with mitten_ and has no spaces");
  useToken(token);
  const identity = await call("GetIdentity");
  sessionStorage.setItem(tokenKey, token);
  useToken(token, tokenEnded);
  showConsole({ ...identity, mayApprove: identity.role !== "agent" });
}

function showLogin(problem) {
  const token = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "mitten_…" });
  let busy = false;
  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    await reporting(problem, () => logIn(token.value.trim().replace(/^Bearer\s+/i, "")));
    busy = false;
    token.select();
  }
  const signIn = offered && button("Sign in", () => reporting(problem, beginSignIn), ".primary");
  fill(document.body, h("main.login", h("form.card", { submit }, h("div.body",
    h("h1", brand()),
    signIn,
    field("Token", token, "It is kept in this tab alone, until you close it."),
    problem,
    h(signIn ? "button" : "button.primary", "Log in"),
    h("p.quiet", "The server's first start prints one. To make another, give the server's state folder to:"),
    h("code", "mitten token create --user NAME --role approver --state DIR")))));
  (signIn || token).focus();
}

function showConsole(me) {
  const pending = h("span.count.reserved");
  const link = h("span.link", { role: "status" }, "Connecting");
  const main = h("main");
  const version = h("span.version", `Mitten ${me.serverVersion}`);
  let [current, waiting] = [pages[0], 0];

  const retitle = () => (document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${current.title} · Mitten`);
  const shell = {
    waiting(n) {
      fill(pending, (waiting = n) > 99 ? "99+" : n);
      retitle();
    },
    connected(live) {
      if (link.dataset.live !== String(live)) fill(link, live ? "Live" : "Offline").dataset.live = live;
      if (live) noticeRestart();
    },
  };

  // A restart may bring another config. A hidden tab holds no connection, so no break need have shown it.
  async function noticeRestart() {
    const now = await call("GetIdentity").catch(() => me); // the next connection asks again
    if (now.serverStarted === me.serverStarted) return;
    Object.assign(me, now);
    fill(version, `Mitten ${me.serverVersion}`);
    for (const page of pages) page.restarted?.();
  }

  for (const [i, page] of pages.entries()) {
    Object.assign(page, page.make(me, shell));
    page.link = h("a", { href: `#${page.name}`, "aria-keyshortcuts": i + 1 }, page.title, i === 0 && pending);
    main.append(page.element);
  }

  function route() {
    current = pages.find(({ name }) => `#${name}` === location.hash) ?? pages[0];
    for (const page of pages) {
      page.element.hidden = page !== current;
      page.link.ariaCurrent = page === current ? "page" : null;
    }
    retitle();
    current.shown?.();
    current.element.querySelector("h1").focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  // No key answers a request: a stray one must not approve anything.
  function shortcut(event) {
    const typing = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
    if (typing && event.key === "Escape" && !event.target.closest("dialog")) current.element.querySelector("h1").focus({ preventScroll: true });
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = pages[event.key - 1];
    const action = page ? () => page.link.click() : current.keys?.[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  const key = (name) => h("kbd", name);
  fill(document.body,
    h("header.bar", brand(),
      h("nav", { "aria-label": "Pages" }, pages.map((page) => page.link)),
      h("div.who", link, h("span.name", h("b", me.user), " ", h("span.quiet", me.role)), button("Log out", logOut))),
    main,
    h("footer.keys",
      h("span", key("1"), "–", key("5"), " pages"), h("span", key("j"), " ", key("k"), " requests"), h("span", key("/"), " filter the timeline"),
      h("span", key("Esc"), " leave a field"), version));
  addEventListener("hashchange", route);
  addEventListener("keydown", shortcut);
  route();
}

const problem = fill(problemArea(), sessionStorage.getItem(endedKey));
sessionStorage.removeItem(endedKey);
// A sign-in that fails leaves the tab's token alone, or any link could log a person out.
const signedIn = await finishSignIn().catch((error) => void fill(problem, error.message));
const kept = signedIn ?? sessionStorage.getItem(tokenKey);
if (kept) await reporting(problem, () => logIn(kept));
if (!kept || problem.hasChildNodes()) showLogin(problem);
