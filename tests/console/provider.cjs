// `oidc-provider`, an OpenID provider that others wrote, on loopback.
const { generateKeyPairSync, sign } = require("node:crypto");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { Provider } = require("oidc-provider");

const CLIENT = { client_id: "poolwright", client_secret: "a secret: 100% for tests" };
const GROUPS = {
  requester: ["red-ops"],
  approver: ["red-ops", "blue-viewers", "unrelated"],
  neighbour: ["blue-viewers"],
  outsider: ["unrelated"],
};

const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

/** The token with other claims or another header, signed with `key`. */
function forged(token, { claims, header, key }) {
  const [oldHeader, oldClaims] = token.split(".", 2).map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const text = `${encode({ ...oldHeader, ...header })}.${encode({ ...oldClaims, ...claims })}`;
  return `${text}.${header?.alg === "none" ? "" : sign("sha256", Buffer.from(text), key).toString("base64url")}`;
}

/** It listens at once, and answers once `admit` has been told where the engine is. */
async function start() {
  const [server, key] = [createServer().listen(0, "127.0.0.1"), newKey()];
  await once(server, "listening");
  // Another site than the console's, as a browser sees it.
  const issuer = `http://localhost:${server.address().port}`;
  const handle = { issuer, forgery: null, close: () => server.close().closeAllConnections() };
  handle.admit = (url) => {
    const provider = new Provider(issuer, {
      clients: [{ ...CLIENT, redirect_uris: [`${url}/login/callback`] }],
      jwks: { keys: [key.export({ format: "jwk" })] },
      cookies: { keys: ["for tests"] },
      claims: { email: ["email"], profile: ["name"], groups: ["groups"] },
      pkce: { required: () => true },
      ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
      // Its own login page loads a font from elsewhere.
      features: { devInteractions: { enabled: false } },
      findAccount: (_, sub) => ({
        accountId: sub,
        claims: () => ({ sub, email: `${sub}@example.org`, groups: GROUPS[sub] }),
      }),
    });
    provider.use(async (context, next) => {
      if (context.path.startsWith("/interaction/")) return interact(provider, context);
      await next();
      if (context.path === "/token" && handle.forgery) {
        context.body.id_token = forged(context.body.id_token, { key, ...handle.forgery });
      }
    });
    server.on("request", provider.callback());
  };
  return handle;
}

async function interact(provider, context) {
  const accountId = context.query.account;
  if (!accountId) {
    context.body = '<!doctype html><form><input name="account" aria-label="Account"></form>';
    return;
  }
  const grant = new provider.Grant({ accountId, clientId: CLIENT.client_id });
  grant.addOIDCScope((await provider.interactionDetails(context.req, context.res)).params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

module.exports = { CLIENT, newKey, start };
