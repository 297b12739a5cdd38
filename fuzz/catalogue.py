"""The targets by name."""

from fuzz import brokers, files, mail, webhooks, workbooks

TARGETS = {
    "edifact": files.EDIFACT,
    "csv": files.CSV,
    "excel": workbooks.EXCEL,
    "xml": files.XML,
    "json": files.JSON,
    "wire": brokers.WIRE,
    "http": webhooks.HTTP,
    "mail": mail.MAIL,
}
