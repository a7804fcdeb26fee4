apt_install nginx nginx-light
