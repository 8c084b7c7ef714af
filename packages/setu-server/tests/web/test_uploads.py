import pytest

TEXT = "source: uploads/a.csv\ndestination: out.db\n"
ROWS = b"id\n1\n2\n"


def kept(workspace):
    folders = workspace.store.folder("files"), workspace.store.folder("incoming")
    return sorted(path.name for each in folders for path in each.rglob("*") if path.is_file())


def test_a_file_is_sent_loaded_replaced_and_removed(operator, workspace, work, sql):
    sent = operator.put("/api/uploads/a.csv", content=ROWS).json()
    assert (sent["path"], sent["size"], sent["uploaded_by"]) == ("uploads/a.csv", 7, "operator")
    for name, source in ("p", "uploads/a.csv"), ("all", "uploads/*.csv"), ("other", "a.csv"):
        text = TEXT.replace("uploads/a.csv", source)
        operator.put(f"/api/pipelines/{name}", json={"text": text}).raise_for_status()
    operator.post("/api/pipelines/p/runs")
    assert work().status == "succeeded"
    files = workspace.store.folder("files")
    assert sql(files / "out.db", "SELECT id FROM a") == [(1,), (2,)]

    assert operator.put("/api/uploads/a.csv", content=b"id\n3\n").status_code == 409
    assert (files / "uploads/a.csv").read_bytes() == ROWS
    assert operator.put("/api/uploads/a.csv?replace=true", content=b"id\n3\n").status_code == 201
    assert (files / "uploads/a.csv").read_bytes() == b"id\n3\n"
    assert operator.get("/api/uploads/a.csv").json()["pipelines"] == ["all", "p"]
    assert operator.delete("/api/uploads/a.csv").status_code == 204
    assert ("a.csv" in kept(workspace), operator.get("/api/uploads").json()["items"]) == (False, [])


def test_a_name_stays_inside_the_folder(operator, workspace):
    names = "..%2Fa.csv", "..%5Ca.csv", "%2E%2E", ".a.csv", "*.csv", "a[1].csv", "a", "a%0A.csv"
    for name in (*names, "${A}.csv", "é" * 100 + ".csv"):
        assert operator.put(f"/api/uploads/{name}", content=ROWS).status_code in (404, 422), name
    assert operator.put("/api/uploads/empty.csv", content=b"").status_code == 422
    assert kept(workspace) == []
    assert operator.put("/api/uploads/März (2).csv.gz", content=ROWS).status_code == 201


@pytest.mark.parametrize("announced", [True, False])
def test_a_file_over_the_limit_is_refused_and_leaves_nothing(
    operator, workspace, monkeypatch, announced
):
    monkeypatch.setenv("SETU_UPLOAD_MAX_MB", "3")
    for size, status, names in ((3 << 20) + 1, 413, []), (3 << 20, 201, ["a.csv"]):
        body = b"x" * size if announced else iter([b"x" * size])
        assert operator.put("/api/uploads/a.csv", content=body).status_code == status
        assert kept(workspace) == names


def test_a_file_is_guarded_by_the_permissions_of_its_pipeline(operator, admin):
    operator.put("/api/uploads/a.csv", content=ROWS)
    admin.put("/api/pipelines/p", json={"text": TEXT + "policy: {permissions: [pii]}"})
    assert operator.put("/api/uploads/a.csv?replace=true", content=ROWS).status_code == 403
    assert operator.delete("/api/uploads/a.csv").status_code == 403


@pytest.mark.parametrize("theirs", [None, b"id\n8\n9\n"])
def test_a_worker_without_the_same_file_refuses_the_job(operator, workspace, work, theirs):
    for name in "a.csv", "b.csv":
        operator.put(f"/api/uploads/{name}", content=ROWS)
    operator.put("/api/pipelines/p", json={"text": TEXT.replace("a.csv", "*.csv")})
    operator.post("/api/pipelines/p/runs")
    file = workspace.store.folder("files") / "uploads/a.csv"
    file.write_bytes(theirs) if theirs else file.unlink()
    job = work()
    assert (job.status, "share that folder with every worker" in job.error) == ("failed", True)
    assert "out.db" not in kept(workspace)
