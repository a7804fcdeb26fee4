apt_install nginx nginx-light
dpkg -s libnss-wrapper >/dev/null 2>&1 || apt_install libnss-wrapper libnss-wrapper
