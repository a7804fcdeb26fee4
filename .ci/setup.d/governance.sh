npm_install ethereum ganache@7.9.2
npm_install oidc-provider oidc-provider@9.16.1
