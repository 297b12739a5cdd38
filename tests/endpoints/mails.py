"""Mail, and an account on the test's Dovecot."""

import ssl
import uuid
from email.message import EmailMessage
from urllib.parse import quote

from servers.imap import PASSWORD


def mail(*files, sender="Ann <ann@supplier.example>", subject="Order", **headers):
    message = EmailMessage()
    message["From"], message["Subject"], message["Message-ID"] = sender, subject, f"<{uuid.uuid4()}@x>"
    for name, value in headers.items():
        message[name.replace("_", "-")] = value
    message.set_content("Please see the attachment.")
    for name, content in files:
        content = content.encode() if isinstance(content, str) else content
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message


class Account:
    def __init__(self, server):
        self.server, self.user = server, f"{uuid.uuid4().hex}@shop.example"
        self.url = server.url.replace("//", f"//{self.user}:{quote(PASSWORD, safe='')}@")
        self.tls = ssl.create_default_context(cafile=server.certificate)
        self.client = server.client(self.user)

    def deliver(self, *mails, folder="INBOX"):
        for each in mails:
            assert self.client.append(folder, None, None, bytes(each))[0] == "OK"

    def count(self, folder="INBOX"):
        status, [number] = self.client.select(folder, readonly=True)
        return int(number) if status == "OK" else 0
