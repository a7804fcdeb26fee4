npm_install ethereum ganache@7.9.2
