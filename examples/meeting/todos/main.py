import re

from cordis_sdk import CordisPlugin, register_method

plugin = CordisPlugin()

# The first that matches wins. Whisper writes Chinese in either script, so these hold both.
CATEGORIES = {
    "finance": r"\b(budget|invoice|cost|pric|pay|expense)"
    r"|[预預]算|[发發]票|[报報][销銷价價]|付款|成本",
    "legal": r"\b(contract|legal|licen[cs]e|complian)|合同|合[约約规規]|法[务務]",
    "documentation": r"\b(report|document|docs|notes|slides|manual)"
    r"|[报報]告|文[档檔]|[纪紀]要|手[册冊]",
    "engineering": r"\b(fix|bug|test|deploy|code|server|database|releas|migrat)"
    r"|修[复復]|[测測][试試]|部署|代[码碼]|服[务務]器|上[线線]|[数數][据據][库庫]",
    "communication": r"\b(send|e-?mail|call|tell|invite|contact|schedule|meet)"
    r"|通知|[联聯][系繫络絡]|[邮郵]件|[电電][话話]|[会會][议議]|邀[请請]",
}
URGENT = re.compile(
    r"(?<!not )(?<!n't )\b(urgent|asap|immediately|right away|as soon as possible|today|tonight)"
    r"|(?<!不)[紧緊]急|[尽盡儘]快|[马馬]上|立[即刻]|今[天晚]",
    re.IGNORECASE,
)
DAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
NUMBER = r"[\d一二三四五六七八九十]{1,3}"
DUE = re.compile(
    rf"\b(?:(?:by|before|on|next|this) (?:next )?{DAY}|(?<!'s )(?:today|tonight|tomorrow)(?!')"
    rf"|(?:by |before )?(?:next|this|the end of (?:the|this|next)) (?:week|month|quarter|year)"
    rf"|(?:by|before|on) (?:{MONTH}) \d\d?(?:st|nd|rd|th)?|(?:by|before) (?:{MONTH})"
    rf"|(?:in|within) \w+ (?:days|weeks))\b"
    rf"|(?:[今明后後]天|(?<!上)[下本这這]?[个個]?(?:[周週]|星期|[礼禮]拜)[一二三四五六日天末]"
    rf"|{NUMBER}月{NUMBER}[日号號]|[下本][个個]?[周週月]底?|[月年]底)(?:之?前)?",
    re.IGNORECASE,
)
MYSELF = re.compile(
    r"\bI(['’]ll| will| need| must| have to|(['’]m| am) going)|我([来來去会會]|[负負][责責])"
)
NAMED = re.compile(
    r"\b(?!(?:We|You|He|She|They|It|Someone|Somebody|So|And|Then|Okay|Yes|Now|Also|Well)\b)"
    r"([A-Z][a-z]+(?: [A-Z][a-z]+)?)(?: will| needs to| is responsible|, please)\b"
    r"|(?:^|[由请請，,])(?![由请請我你他她]|大家)([一-鿿]{2,3}?)[来來]?[负負][责責]"
)


@register_method("todo_classifier_v1")
def classify(params: dict) -> list[dict]:
    return [todo(point) for point in params["decision_points"] if point["kind"] == "action"]


def todo(point: dict) -> dict:
    text = point["text"]
    matching = (name for name, words in CATEGORIES.items() if re.search(words, text, re.IGNORECASE))
    due = DUE.search(text)
    return {
        "text": text,
        "category": next(matching, "other"),
        "priority": "high" if URGENT.search(text) else "normal",
        "owner": point.get("owner") or owner(text, point["speaker"]),
        "due": due[0] if due else None,
        "start": point["start"],
    }


def owner(text: str, speaker: str) -> str | None:
    if MYSELF.search(text):
        return speaker
    named = NAMED.search(text)
    return named[1] or named[2] if named else None


if __name__ == "__main__":
    plugin.run()
