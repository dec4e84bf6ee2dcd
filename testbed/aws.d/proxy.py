"""The front of the bed. moto runs in this process, one call at a time, so the rules can read its state."""

import asyncio
import dataclasses
import json
import logging
import os
import re
import sys
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree
from xml.sax.saxutils import escape

os.environ |= {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false", "AWS_EC2_METADATA_DISABLED": "true"}

import listings
import rules
from account import DEBIAN, REGION, Account, RefusalError
from aiohttp import web
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

MOTO = Client(DomainDispatcherApplication(create_backend_app), use_cookies=False)
FORM = "application/x-www-form-urlencoded"
ACCOUNTS = {}


def account_of(number):
    if number not in ACCOUNTS:
        ACCOUNTS[number] = Account(number)
    return ACCOUNTS[number]


def ask_moto(account, service, body, content_type=FORM, target=None):
    headers = {
        "Authorization": f"AWS4-HMAC-SHA256 Credential=key/20250101/{REGION}/{service}/aws4_request, Signature=0",
        "x-moto-account-id": account.number,
        **({"X-Amz-Target": target} if target else {}),
    }
    return MOTO.post("/", data=body, headers=headers, content_type=content_type)


def ec2(account, params):
    """The answer of moto alone, as a tree with no namespace."""
    answer = ask_moto(account, "ec2", urlencode(params))
    try:
        tree = ElementTree.fromstring(re.sub(r' xmlns="[^"]*"', "", answer.text, count=1))
    except ElementTree.ParseError:
        raise RefusalError("TestbedError", f"moto failed at {params['Action']}; see the bed's log") from None
    if answer.status_code >= 300:
        raise RefusalError(tree.findtext(".//Code"), tree.findtext(".//Message"), answer.status_code)
    return tree


def answer_ec2(account, params):
    action, token = params["Action"], params.get("ClientToken")
    if token in account.tokens:
        earlier, answer = account.tokens[token]
        if earlier != params:
            raise RefusalError("IdempotentParameterMismatch", "Arguments on this idempotent request are inconsistent.")
        return answer
    rule = listings.describe if listings.is_one(action) else rules.RULES.get(action, rules.plain)
    answer = rule(account, dict(params), lambda changed: ec2(account, changed))
    if token:
        account.tokens[token] = (params, answer)
    return answer


def answer_other(account, service, body, headers):
    if service == "ssm":
        parameter = {"Name": "/testbed/debian-12", "Value": DEBIAN, "Type": "String"}
        ask_moto(account, "ssm", json.dumps(parameter), headers["Content-Type"], "AmazonSSM.PutParameter")
    answer = ask_moto(account, service, body, headers.get("Content-Type"), headers.get("X-Amz-Target"))
    return web.Response(body=answer.data, status=answer.status_code, content_type=answer.mimetype)


def refusal(error, service):
    said = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    text = f"<Response><Errors>{said}</Errors></Response>" if service == "ec2" else f"<Response>{said}</Response>"
    return web.Response(text=text, status=error.status, content_type="text/xml")


async def serve(request):
    signed = re.search(r"Credential=([^/]*)/\d+/([^/]+)/([^/]+)/", request.headers.get("Authorization", ""))
    key, region, service = signed.groups() if signed else ("", "", "ec2")
    if not re.fullmatch(r"\d{12}", key) or (region != REGION and service in ("ec2", "ssm")):
        code = "AuthFailure" if service == "ec2" else "InvalidClientTokenId"
        return refusal(RefusalError(code, f"The bed takes an access key of 12 digits, in {REGION}.", 401), service)
    account, body = account_of(key), await request.text()
    params = dict(parse_qsl(body, keep_blank_values=True)) if service != "ssm" else {}
    action = params.get("Action") or request.headers.get("X-Amz-Target", "").partition(".")[2]
    call = {"action": action, "params": params, "error": None}
    account.calls.append(call)
    await asyncio.sleep(account.behaviour.latency)
    account.catch_up()
    try:
        if service != "ec2":
            return answer_other(account, service, body, request.headers)
        account.throttle()
        rules.refuse_the_unknown(account, params)
        fault = account.fault_for(action)
        if not fault or fault.get("done") or fault.get("hold"):
            answer = answer_ec2(account, params)
        if fault.get("hold"):
            account.held += 1
            await asyncio.Event().wait()  # until the caller hangs up
        if fault:
            raise RefusalError(fault.get("code", "InternalError"), "The bed was told to.", fault.get("status", 500))
        return web.Response(body=ElementTree.tostring(answer), content_type="text/xml")
    except RefusalError as error:
        call["error"] = error.code
        return refusal(error, service)
    except Exception as error:  # as a 500, its callers would try again for minutes
        logging.exception(action)
        return refusal(RefusalError("TestbedError", f"{error!r}; see the bed's log"), service)


async def control(request):
    account = account_of(request.match_info["account"])
    if request.method == "POST":
        account.behaviour = dataclasses.replace(account.behaviour, **await request.json())
    return web.json_response({"calls": account.calls, "held": account.held})


if __name__ == "__main__":
    logging.basicConfig()
    # moto loads a service when it is first asked, which would count against the first client.
    answer_ec2(account_of("000000000000"), {"Action": "DescribeInstances", "Version": "2016-11-15"})
    answer_other(account_of("000000000000"), "sts", "Action=GetCallerIdentity", {"Content-Type": FORM})
    application = web.Application()
    application.add_routes([web.route("*", r"/_testbed/{account:\d{12}}", control), web.post("/", serve)])
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, handler_cancellation=True)
