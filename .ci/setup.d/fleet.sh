apt_install redis-server redis-server
apt_install prometheus prometheus
conda_install consul consul
conda_install etcd etcd
conda_install kubernetes kubernetes-server
conda_install kubectl kubernetes-client
