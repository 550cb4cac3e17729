// All that the page asks of a passkey: to be made, to sign in, and to approve.
import { api, keepToken, session } from "./api.js";

const algorithms = { ES256: -7, EdDSA: -8, RS256: -257 }; // as COSE numbers them
const minutesToAnswer = 4; // which is less than the life of a challenge

function encode(buffer) {
  const base64 = btoa(String.fromCharCode(...new Uint8Array(buffer)));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

function decode(text) {
  const bytes = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  return Uint8Array.from(bytes, (byte) => byte.charCodeAt(0));
}

const randomBytes = (count) => crypto.getRandomValues(new Uint8Array(count));

// A passkey cannot belong to an IP address, so the local app uses its own under the name localhost.
export const localOrigin = "http://localhost";

export const isAtLoopbackAddress = () => ["127.0.0.1", "[::1]"].includes(location.hostname);

// canUsePasskeys is false in an old browser, at an IP address, and without TLS on any host but localhost.
export const canUsePasskeys = () => Boolean(window.PublicKeyCredential) && !isAtLoopbackAddress();

// ask runs navigator.credentials' "create" or "get". It throws an error with a message and a next step.
async function ask(ceremony, options, signal) {
  if (!canUsePasskeys()) {
    throw {
      message: "this browser offers no passkeys at this address",
      next: "Use a current browser, at an https:// address or at localhost.",
    };
  }
  const publicKey = { ...options, timeout: minutesToAnswer * 60_000 };
  try {
    return await navigator.credentials[ceremony]({ publicKey, signal });
  } catch (error) {
    // A browser does not tell a page whether its user declined, or has no passkey.
    if (error.name !== "NotAllowedError") throw { message: `the passkey could not be used: ${error.message}` };
    throw {
      message: ceremony === "create" ? "no passkey was made" : "no passkey was used",
      next: "Try again, and confirm with your fingerprint, face or PIN.",
    };
  }
}

// makePasskey gives an item for a reviewer's `passkeys`. It tells the server nothing, and so grants nothing.
export async function makePasskey(name, origin) {
  const { rawId, response } = await ask("create", {
    rp: { id: location.hostname, name: "Countersign" },
    // With an id that followed from the name, enrolling again would replace a passkey that is in use.
    user: { id: randomBytes(16), name, displayName: name },
    challenge: randomBytes(32),
    pubKeyCredParams: Object.values(algorithms).map((alg) => ({ type: "public-key", alg })),
    authenticatorSelection: { residentKey: "required", requireResidentKey: true, userVerification: "required" },
    attestation: "none",
  });
  const publicKey = response.getPublicKey?.();
  if (!publicKey) {
    throw { message: "this browser does not give out the passkey's public key", next: "Enrol in another browser." };
  }
  return { origin, id: encode(rawId), public_key: encode(publicKey) };
}

// With no ids, the device offers whichever passkeys it has for this host.
async function answerTo(challenge, ids, signal) {
  const options = {
    rpId: location.hostname,
    challenge: decode(challenge),
    allowCredentials: ids.map((id) => ({ type: "public-key", id: decode(id) })),
    userVerification: "required",
  };
  const { rawId, response } = await ask("get", options, signal);
  return {
    credential_id: encode(rawId),
    client_data: encode(response.clientDataJSON),
    authenticator_data: encode(response.authenticatorData),
    signature: encode(response.signature),
  };
}

export async function signInWithPasskey() {
  const { challenge } = await api("sign-in");
  const { token } = await api("sign-in", await answerTo(challenge, []));
  keepToken(token);
}

// signApprovals takes proposals, each with its id and proposal_hash. After one touch, it gives a proof for each.
export async function signApprovals(proposals, reason, signal) {
  const { challenge, places } = await api("challenge", { proposals, reason }, signal);
  const answer = await answerTo(challenge, session.passkeys, signal);
  return places.map((place) => ({ ...answer, ...place }));
}
