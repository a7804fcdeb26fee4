"""What an MCP server offers beside tools. Each request is served by a method of its own."""

RESOURCES = "resources/list"
TEMPLATES = "resources/templates/list"
READ = "resources/read"
SUBSCRIBE = "resources/subscribe"
PROMPTS = "prompts/list"
PROMPT = "prompts/get"
COMPLETE = "completion/complete"

# The member of each list's result that holds its items.
LISTS = {RESOURCES: "resources", TEMPLATES: "resourceTemplates", PROMPTS: "prompts"}
PREFIX = "mcp:"  # before a request's name, it is the method's

RESOURCES_CHANGED = "notifications/resources/list_changed"
PROMPTS_CHANGED = "notifications/prompts/list_changed"
UPDATED = "notifications/resources/updated"


def scheme_of(uri: str) -> str:
    return uri.partition(":")[0].lower()
