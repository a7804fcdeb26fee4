// oidc-provider on loopback, with rotating refresh tokens: `issuer.mjs DIRECTORY PORT`.
// `/control?ttl=&delay=&down=` changes how it answers, and gives every grant that it has served.
// With `documents=PORT` it reads clients' metadata from that port, whatever host they name, and
// with `registration=0` or `-1` it does not offer to register them, or refuses to.
import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";

const [directory, port] = process.argv.slice(2);
const { Provider, errors } = await import(createRequire(`${directory}/`).resolve("oidc-provider"));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const control = { ttl: 3600, delay: 0, down: 0, documents: 0, registration: 1 };
const grants = [];
const scope = "tools notes";

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access"],
  cookies: { names: { session: `session${port}` } }, // cookies do not tell ports apart
  clients: [
    {
      client_id: "gateway",
      client_secret: "the-gateway's-secret+/=",
      application_type: "native", // so that any port on loopback will do
      redirect_uris: ["/connect/api/callback", "/sign-in/callback", "/back"].map(
        (path) => `http://127.0.0.1${path}`,
      ),
      grant_types: ["authorization_code", "refresh_token", "client_credentials", EXCHANGE],
    },
  ],
  fetch: (url) => fetch(`http://127.0.0.1:${control.documents}${new URL(url).pathname}`),
  issueRefreshToken: () => true,
  expiresWithSession: () => false,
  rotateRefreshToken: true,
  ttl: { AccessToken: () => control.ttl, ClientCredentials: () => control.ttl },
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    clientIdMetadataDocument: { enabled: true, ack: "draft-03" },
    revocation: { enabled: true },
    resourceIndicators: {
      defaultResource: (ctx, client, granted) => granted?.[0] ?? "urn:api",
      useGrantedResource: () => true,
      getResourceServerInfo: () => ({ scope, accessTokenFormat: "jwt" }),
    },
  },
});

provider.registerGrantType(
  EXCHANGE,
  async (ctx) => {
    const { params, client } = ctx.oidc;
    const { sub } = JSON.parse(Buffer.from(params.subject_token.split(".")[1], "base64url"));
    if (sub === "barred") throw new errors.InvalidGrant();
    const token = new provider.AccessToken({ accountId: sub, client, scope: params.scope });
    const audience = params.resource ?? params.audience;
    token.resourceServer = new provider.ResourceServer(audience, { accessTokenFormat: "jwt" });
    ctx.body = { access_token: await token.save(), token_type: "Bearer", expires_in: control.ttl };
  },
  ["subject_token", "subject_token_type", "audience", "resource", "scope"],
);

provider.use(async (ctx, next) => {
  if (ctx.path === "/control") {
    for (const [name, value] of Object.entries(ctx.query)) control[name] = Number(value);
    ctx.body = grants;
  } else if (ctx.path === "/token" && control.down) {
    ctx.status = 503;
  } else if (ctx.path === "/reg" && control.registration < 1) {
    ctx.status = 403;
  } else {
    await next();
    if (ctx.path.startsWith("/.well-known/") && !control.registration) {
      delete ctx.body.registration_endpoint;
    }
    if (ctx.path === "/token") {
      grants.push({ ...ctx.oidc.body, answer: ctx.body });
      await new Promise((done) => setTimeout(done, control.delay));
    } else if (typeof ctx.body === "string") {
      ctx.body = ctx.body.replace(/@import url\(.*?\);/g, ""); // its pages load a font from afar
    }
  }
});
provider.listen(Number(port), "127.0.0.1");
