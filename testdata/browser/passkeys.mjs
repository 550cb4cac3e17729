import assert from "node:assert/strict";

// addAuthenticator gives a tab Chromium's virtual authenticator.
export async function addAuthenticator({ page }) {
  const devTools = await page.context().newCDPSession(page);
  await devTools.send("WebAuthn.enable");
  const { authenticatorId } = await devTools.send("WebAuthn.addVirtualAuthenticator", {
    options: {
      protocol: "ctap2",
      transport: "internal",
      hasResidentKey: true,
      hasUserVerification: true,
      isUserVerified: true,
    },
  });
  const device = { touches: 0, verifies: (isUserVerified) => set("setUserVerified", { isUserVerified }) };
  const set = (method, options) => devTools.send(`WebAuthn.${method}`, { authenticatorId, ...options });
  device.omitsVerifiedFlag = (isBadUV) => set("setResponseOverrideBits", { isBadUV });
  devTools.on("WebAuthn.credentialAsserted", () => (device.touches += 1));
  return device;
}

// prefer makes the next enrolment in this page use one algorithm.
function prefer({ page }, algorithm) {
  return page.evaluate((wanted) => {
    const create = navigator.credentials.create.bind(navigator.credentials);
    navigator.credentials.create = ({ publicKey }) => {
      const pubKeyCredParams = publicKey.pubKeyCredParams.filter(({ alg }) => alg === wanted);
      return create({ publicKey: { ...publicKey, pubKeyCredParams } });
    };
  }, algorithm);
}

async function enrol({ role, inspect }, name, tenants = "") {
  await role("textbox", /Your name/).fill(name);
  await role("textbox", /Tenants/).fill(tenants);
  await inspect(`enrol-${name}`);
  await role("button", "Create a passkey").click();
  const entry = JSON.parse(await role("region", "the entry").innerText());
  await inspect(`enrolled-${name}`);
  await role("link", "Done").click();
  return entry;
}

const closed = ({ page }) => page.getByRole("dialog").waitFor({ state: "detached" });

// The queue starts with, newest first: a note for A, a fee for another tenant's Z, and fees for B and A.
export async function team(dana) {
  const { page, role, sees, step, inspect } = dana;
  const [feeA, feeB, feeZ] = (await step("ids")).split(" ");
  const address = new URL(page.url()).origin;
  const erin = await dana.newPhone(address);
  const [danas, erins] = [await addAuthenticator(dana), await addAuthenticator(erin)];

  await role("button", "Sign in with a passkey").waitFor();
  await inspect("sign-in");
  for (const tab of [dana, erin]) await tab.role("link", "Enrol a passkey").click();
  await prefer(erin, -257);
  const entries = [await enrol(dana, "dana"), await enrol(erin, "erin", "acme")];
  await role("button", "Sign in with a passkey").click();
  await sees("The config does not list that passkey");
  await step("list", JSON.stringify(entries));
  await role("button", "Sign in with a passkey").click();
  await role("link", /fee → 2/).waitFor();
  assert.deepEqual(await page.getByRole("navigation").getByRole("link").allInnerTexts(), ["Review", "Insights"]);
  await inspect("team-review");

  // Three proposals take one touch, and none is approved unless the device verifies its user.
  for (const id of [feeA, feeB, feeZ]) await page.locator(`.row:has([href$="${id}"])`).getByRole("checkbox").check();
  await dana.press("a");
  await role("textbox", /Reason/).fill("as agreed");
  await danas.omitsVerifiedFlag(true);
  await role("button", "Approve 3 and sign as dana").click();
  await sees("did not verify its user");
  await danas.omitsVerifiedFlag(false);
  const before = danas.touches;
  await role("button", "Approve 3 and sign as dana").click();
  await sees("3 still need another reviewer");
  assert.equal(danas.touches - before, 1);
  assert.equal(await step("work"), "55; 42; 99");

  // On a phone, a link leads through the sign-in to its proposal.
  await erin.page.goto("about:blank");
  await erin.page.goto(`${address}/#/review/${feeA}`);
  await erin.role("button", "Sign in with a passkey").tap();
  await erin.sees("1 of 2 verified, dana");
  assert.equal(new URL(erin.page.url()).hash, `#/review/${feeA}`);
  await erin.inspect("team-phone");
  await erin.role("button", /^Approve/).tap();
  await erin.role("button", "Approve and sign as erin").tap({ trial: true });
  await erin.inspect("team-phone-dialog", { fullPage: false });
  await erin.role("button", "Approve and sign as erin").tap();
  await closed(erin);
  await erin.page.goto(`${address}/#/review/${feeZ}`);
  await erin.sees("no such proposal");
  await erin.page.goto(`${address}/#/review/${feeB}`);
  await erin.role("button", /^Approve/).tap();
  await erin.role("button", "Approve and sign as erin").tap();
  await closed(erin);
  assert.equal(await step("work"), "0; 1; 99");

  // Removing a reviewer takes the queue off their screen. A device that does not verify its user cannot sign in.
  await role("button", "Sign out").click();
  await role("button", "Sign in with a passkey").waitFor();
  await step("list", JSON.stringify([entries[0]]));
  await erin.role("button", "Sign in with a passkey").waitFor();
  await step("list", JSON.stringify(entries));
  await erins.verifies(false);
  await erin.role("button", "Sign in with a passkey").tap();
  await erin.sees("No passkey was used");
}

export async function local(tab) {
  const { page, role, step } = tab;
  await addAuthenticator(tab);
  await role("searchbox", "Search proposals").waitFor();
  await page.evaluate(() => location.assign("#/enrol"));
  await role("button", "Create a passkey").waitFor();
  await prefer(tab, -8);
  const entry = await enrol(tab, "sam");
  assert.equal(entry.passkeys[0].origin, "http://localhost");
  await step("list", JSON.stringify([entry]));

  await tab.visit(await step("another"));
  await role("button", /^Approve/).click();
  await role("button", "Approve and sign as sam").click();
  await closed(tab);
}
