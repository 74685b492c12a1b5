"""Every refusal has one shape: JSON with a `detail` for programs, and a page for people."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from cqa_runtime.live.ledger import LedgerError
from cqa_runtime.service.pages import render
from cqa_runtime.support.errors import CqaError

FAILED = "cqa failed on this request; the service's log says where"

_PAGES = {"/", "/docs"}


def refusal(request: Request, error: HTTPException) -> Response:
    detail = str(error.detail).encode(errors="replace").decode()
    browsing = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    if browsing or request.scope["path"] in _PAGES:
        status = HTTPStatus(error.status_code)
        return render("error.html", status, error.headers, status=status, detail=detail)
    return JSONResponse({"detail": detail}, error.status_code, error.headers)


def add_error_handlers(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return refusal(request, _as_http(error))

    for kind in (HTTPException, RequestValidationError, CqaError, Exception):
        app.add_exception_handler(kind, handle)


def _as_http(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case RequestValidationError():
            return HTTPException(422, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()))
        case LedgerError():
            return HTTPException(503, str(error), {"Retry-After": "5"})
        case CqaError():
            return HTTPException(422, str(error))
    return HTTPException(500, FAILED)
