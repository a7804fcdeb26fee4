apt_install curl curl
apt_install node nodejs
