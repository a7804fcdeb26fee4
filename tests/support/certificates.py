"""A private certificate authority."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    def __init__(self, directory, name="authority"):
        self._directory = directory
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.cert, _ = self._write(name, self._key, is_authority=True)

    def issue(self, name, key=None, *, has_common_name=True):
        """The files of a certificate for 127.0.0.1, and of its key."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        return self._write(name, key, is_authority=False, field="CN" if has_common_name else "O")

    def client_context(self):
        return ssl.create_default_context(cafile=self.cert)

    def server_context(self, *, wants_client_cert=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.cert)
        context.load_cert_chain(*self.issue("server"))
        context.verify_mode = ssl.CERT_REQUIRED if wants_client_cert else ssl.CERT_NONE
        return context

    def _write(self, name, key, *, is_authority, field="CN"):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        issuer, subject = map(
            x509.Name.from_rfc4514_string, (f"CN={self._name}", f"{field}={name}")
        )
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        for extension, critical in (
            (x509.BasicConstraints(is_authority, None), True),
            (x509.KeyUsage(True, *[False] * 4, is_authority, *[False] * 3), True),
            (x509.SubjectAlternativeName([loopback]), False),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ):
            builder = builder.add_extension(extension, critical)
        pem = serialization.Encoding.PEM
        cert_file, key_file = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        cert_file.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        key_file.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return str(cert_file), str(key_file)
