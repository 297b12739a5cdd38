"""Serves moto's SNS, and delivers to the queues of another server: `moto_sns.py HOST PORT SQS_URL`."""

import logging
import sys
from typing import Any

import httpx
from moto.moto_server.werkzeug_app import create_backend_app
from moto.sqs.models import SQSBackend
from werkzeug.serving import run_simple


def main(host: str, port: str, sqs_url: str) -> None:
    sqs = httpx.Client(base_url=sqs_url, trust_env=False, timeout=60)

    def deliver(backend: SQSBackend, queue: str, body: str, **message: Any) -> None:
        request = {
            "QueueUrl": f"{sqs_url}/{backend.account_id}/{queue}",
            "MessageBody": body,
            "MessageAttributes": message.get("message_attributes"),
            "MessageGroupId": message["group_id"],
            "MessageDeduplicationId": message["deduplication_id"],
        }
        headers = {"X-Amz-Target": "AmazonSQS.SendMessage", "Content-Type": "application/x-amz-json-1.0"}
        answer = sqs.post("/", json={name: each for name, each in request.items() if each}, headers=headers)
        if answer.is_error:  # SNS too has confirmed a message before it finds that a queue refuses it.
            print(f"{queue} refused a message: {answer.text}", flush=True)

    SQSBackend.send_message = deliver
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple(host, int(port), create_backend_app("sns"), threaded=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
