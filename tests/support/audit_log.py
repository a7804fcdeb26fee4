"""Reading a gateway's audit log as an outsider would."""

import gzip
import json


def audit_files(data_dir):
    return sorted((data_dir / "audit").glob("*.jsonl*"))


def audit_records(data_dir, **wanted):
    """Every whole record whose fields equal `wanted`."""
    records = []
    for path in audit_files(data_dir):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        records += map(json.loads, data.split(b"\n")[:-1])
    return [record for record in records if wanted.items() <= record.items()]
