// Signs a person in through the server's OpenID Connect provider.

import { postJSON } from "./api.js";

// Only this tab knows the secret, so no other page can finish its sign-in or hand it one.
const begunKey = "mitten.signingIn";

export const offered = "signIn" in document.documentElement.dataset;

export async function beginSignIn() {
  const secret = Array.from(crypto.getRandomValues(new Uint8Array(32)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const { url, state } = await postJSON("sign-in/begin", { secret });
  const back = new URL(new URL(url).searchParams.get("redirect_uri"));
  if (back.origin !== location.origin) throw new Error(`to sign in, open the console at ${back}`);
  sessionStorage.setItem(begunKey, JSON.stringify({ secret, state, hash: location.hash }));
  location.assign(url);
}

/** Returns a token if the provider has just sent the person back here, and otherwise nothing. */
export async function finishSignIn() {
  const answer = new URLSearchParams(location.search);
  if (!offered || !answer.has("state")) return;
  const { secret, state, hash = "" } = JSON.parse(sessionStorage.getItem(begunKey)) ?? {};
  sessionStorage.removeItem(begunKey);
  history.replaceState(null, "", location.pathname + hash);
  if (answer.get("state") !== state) throw new Error("that sign-in did not begin in this tab: sign in again");
  if (answer.has("error")) throw new Error(`the provider refused: ${(answer.get("error_description") ?? answer.get("error")).slice(0, 300)}`);
  return (await postJSON("sign-in/finish", { secret, state, code: answer.get("code") })).token;
}

/** Revokes a token that came from a sign-in, whose id says so. */
export async function signOut(token) {
  if (offered && token.startsWith("mitten_0")) await postJSON("sign-out", {});
}
