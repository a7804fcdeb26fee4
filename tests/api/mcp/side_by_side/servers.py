"""Real servers, and calls to each. The calls need no network, and leave a server as it was."""

import base64
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.processes import needs, needs_venv

FASTMCP_SERVER = Path(__file__).with_name("fastmcp_server.py")


@dataclass
class Server:
    calls: list
    command: list | None = None
    url: str | None = None
    env: dict = field(default_factory=dict)
    reads: list = field(default_factory=list)
    prompts: list = field(default_factory=list)
    completions: list = field(default_factory=list)
    questions: int = 0  # that its calls ask

    def requests(self, prefix=""):
        """`prefix` goes before the names of tools and prompts."""
        refs = [
            ref | ({"name": prefix + ref["name"]} if "name" in ref else {})
            for ref, _ in self.completions
        ]
        return {
            "calls": [(prefix + name, given) for name, given in self.calls],
            "reads": self.reads,
            "prompts": [(prefix + name, given) for name, given in self.prompts],
            "completions": [
                {"ref": ref, "argument": argument}
                for ref, (_, argument) in zip(refs, self.completions, strict=True)
            ],
        }

    @property
    def place(self):
        if self.url:
            return {"url": self.url}
        settings = [f"{name}={value}" for name, value in self.env.items()]
        return {"command": ["env", *settings, *map(str, self.command)]}


def everything(directory):
    gzip = {"data": "data:text/plain,hello", "outputType": "resource"}
    calls = [
        ("echo", {"message": "杭州 🌧"}),
        ("echo", {"message": "hello", "unlisted": 1}),
        ("get-sum", {"a": 0.1, "b": 2}),
        ("get-tiny-image", {}),
        ("get-annotated-message", {"messageType": "error", "includeImage": True}),
        ("get-resource-links", {"count": 2}),
        ("get-resource-reference", {"resourceType": "Text", "resourceId": 1}),
        ("get-resource-reference", {"resourceId": -1}),
        ("get-structured-content", {"location": "Chicago"}),
        ("gzip-file-as-resource", gzip),
        ("trigger-long-running-operation", {"duration": 0.01, "steps": 2}),
        ("trigger-elicitation-request", {}),
        ("trigger-url-elicitation", {"url": "https://shop.test/pay", "elicitationId": "e1"}),
    ]
    template = {"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"}
    return Server(
        calls,
        [needs("mcp-server-everything"), "stdio"],
        reads=["demo://resource/static/document/features.md", "demo://resource/dynamic/text/3"],
        prompts=[
            ("simple-prompt", {}),
            ("args-prompt", {"city": "杭州"}),
            ("resource-prompt", {"resourceType": "Text", "resourceId": "2"}),
        ],
        completions=[
            (
                {"type": "ref/prompt", "name": "completable-prompt"},
                {"name": "department", "value": "S"},
            ),
            (template, {"name": "resourceId", "value": "4"}),
        ],
        questions=2,
    )


def filesystem(directory):
    root = directory / "files"
    root.mkdir()
    (root / "dot.png").write_bytes(base64.b64decode("iVBORw0KGgo="))
    (root / "empty.txt").touch()
    note, edit = str(root / "笔记.md"), {"oldText": "one", "newText": "two"}
    calls = [
        ("write_file", {"path": note, "content": 'one\r\n{"a": 1}\n' * 5000}),
        ("read_text_file", {"path": note}),
        ("read_text_file", {"path": note, "head": 1}),
        ("read_text_file", {"path": str(root / "empty.txt")}),
        ("read_text_file", {"path": str(root / "absent")}),
        ("edit_file", {"path": note, "edits": [edit], "dryRun": True}),
        ("read_media_file", {"path": str(root / "dot.png")}),
        ("read_multiple_files", {"paths": [str(root / "empty.txt"), str(root / "absent")]}),
        ("list_directory", {"path": str(root)}),
        ("directory_tree", {"path": str(root)}),
        ("search_files", {"path": str(root), "pattern": "*.md"}),
        ("list_allowed_directories", {}),
    ]
    return Server(calls, [needs("mcp-server-filesystem"), root])


def memory(directory):
    people = [{"name": n, "entityType": "person", "observations": ["reads"]} for n in ("Ada", "林")]
    calls = [
        ("create_entities", {"entities": people}),
        ("create_relations", {"relations": [{"from": "Ada", "to": "林", "relationType": "knows"}]}),
        ("add_observations", {"observations": [{"entityName": "nobody", "contents": ["x"]}]}),
        ("search_nodes", {"query": "Ada"}),
        ("read_graph", {}),
        ("delete_entities", {"entityNames": ["Ada", "林"]}),
        ("open_nodes", {"names": []}),
    ]
    env = {"MEMORY_FILE_PATH": directory / "memory.jsonl"}
    return Server(calls, [needs("mcp-server-memory")], env=env, reads=["memory://knowledge-graph"])


def git(directory):
    repository = directory / "repository"
    repository.mkdir()
    (repository / "a.txt").write_text("one\n")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "First"]):
        subprocess.run([needs("git"), *words], cwd=repository, check=True, capture_output=True)
    (repository / "a.txt").write_text("two\n")
    calls = [
        ("git_status", {}),
        ("git_diff_unstaged", {}),
        ("git_add", {"files": ["a.txt"]}),
        ("git_diff_staged", {"context_lines": 0}),
        ("git_reset", {}),
        ("git_log", {"max_count": 1, "start_timestamp": None}),
        ("git_branch", {"branch_type": "local"}),
        ("git_show", {"revision": "absent"}),
    ]
    calls = [(name, {"repo_path": str(repository), **given}) for name, given in calls]
    command = [needs_venv("mcp-reference"), "-m", "mcp_server_git", "--repository", repository]
    return Server(calls, command)


def time(directory):
    zones = {"source_timezone": "Asia/Shanghai", "target_timezone": "Asia/Kathmandu"}
    calls = [
        ("convert_time", {"time": "12:00", **zones}),
        ("convert_time", {"time": "noon", **zones}),
        ("get_current_time", {"timezone": "Nowhere/Town"}),
    ]
    command = [needs_venv("mcp-reference"), "-m", "mcp_server_time", "--local-timezone", "UTC"]
    return Server(calls, command)


def thinking(directory):
    thought = {"thought": "One", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
    return Server([("sequentialthinking", thought)], [needs("mcp-server-sequential-thinking")])


def fastmcp(url):
    calls = [
        ("look_up", {"order": {"size": "small", "parts": [{"size": "large", "note": None}]}}),
        ("later", {"when": "2030-01-01T07:30:00"}),
        ("count", {"up_to": 2}),
        ("count", {"up_to": 0}),
        ("nothing", {}),
        *(("anything", {"value": value}) for value in ("", "007", 1.5, [1, "a"], {}, {"a": None})),
        ("media", {}),
        ("summary", {}),
        ("fail", {"lines": 700}),
        ("greet", {}),
    ]
    reads = ["shop://hours", "shop://logo", "shop://orders/7"]
    return Server(calls, url=url, reads=reads, prompts=[("review", {"order": "7"})], questions=1)


ON_STDIO = [everything, filesystem, memory, git, time, thinking]
