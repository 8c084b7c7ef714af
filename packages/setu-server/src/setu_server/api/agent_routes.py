"""The routes that agents call. An agent's token opens these and no others."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from setu_pipelines import Workspace
from setu_server import environment
from setu_server.access.agent_tokens import identify_agent
from setu_server.store.jobs import Job, find_job
from setu_server.worker import leases
from setu_server.worker.outcomes import Outcome
from setu_server.worker.staging.areas import key_of


class JobId(BaseModel):
    id: str = Field(pattern=r"^[\w.-]{1,200}$")


class Report(JobId):
    status: Literal["succeeded", "failed", "retry"]
    error: str | None = None
    result: dict[str, Any] | None = None


def router(workspace: Workspace) -> APIRouter:
    routes = APIRouter(prefix="/agent", include_in_schema=False)
    bearer = Depends(HTTPBearer(auto_error=False))

    def caller(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> str:
        if name := given and identify_agent(workspace.database, given.credentials):
            return name
        advice = "the agent's token is wrong or revoked; make one with `setu agents add NAME`"
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    def own(agent: str, held: JobId) -> Job | None:
        job = find_job(workspace.database, held.id)
        return job if job and job.agent == agent else None

    @routes.post("/take")
    def take(agent: Annotated[str, Depends(caller)]) -> dict[str, Any]:
        job = leases.claim(workspace.database, f"the agent {agent}", agent=agent)
        if job is None:
            return {"job": None}
        task = dict(job.options)
        if task["call"] == "stage":  # a job's options can be listed, so the key is not among them
            task["key"] = key_of(workspace.database, task["job"])
        return {"job": {"id": job.id, "task": task, "renew_seconds": environment.renewal_seconds()}}

    @routes.post("/renew")
    def renew(agent: Annotated[str, Depends(caller)], held: JobId) -> dict[str, str]:
        job = own(agent, held)
        return {"lease": leases.renew(workspace.database, job) if job else "lost"}

    @routes.post("/finish")
    def finish(agent: Annotated[str, Depends(caller)], report: Report) -> dict[str, bool]:
        outcome = Outcome(report.status, report.error, report.result)
        job = own(agent, report)
        return {"taken": bool(job and leases.finish_attempt(workspace, job, outcome))}

    return routes
