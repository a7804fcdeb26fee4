"""A real nginx on loopback."""

from tests.support.processes import needs


def nginx_command(directory, servers):
    """`servers` is the inside of its `http` block."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {directory};" for kind in kinds)
    (directory / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid {directory}/pid;
        events {{ worker_connections 1000; }} http {{ {paths} access_log off; {servers} }}"""
    )
    return [needs("nginx"), "-e", "stderr", "-c", directory / "nginx.conf"]
