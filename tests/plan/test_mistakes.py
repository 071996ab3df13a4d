import pytest

from loadgen.text import did_you_mean, printable


def test_all_mistakes_come_at_once_in_the_order_of_the_file(refused):
    message = refused("""\
        target:
          url: example.com/mcp
          protocol: 2025-11-26
          pool: 2
        workload:
          - tool: search
            wieght: 2
            args: {q: {{ row.q }}}
        load:
          rate: fast
          agents: 5
          sessions: 1
          sessions: 2
        slo: {p99: 250}
    """)
    assert message.splitlines() == [
        "9 mistakes:",
        "  plan.yaml:2: target.url: The URL has no scheme. Start it with https://, or with http:// for a server without"
        " TLS.",
        "  plan.yaml:3: target.protocol: Write auto, 2024-11-05, 2025-03-26, 2025-06-18, 2025-11-25 or 2026-07-28."
        ' Did you mean "2025-11-25"?',
        "  plan.yaml:4: target.pool: This fits only a command, but the target is a url.",
        '  plan.yaml:7: workload[0].wieght: Unknown key. Did you mean "weight"?',
        "  plan.yaml:8: workload[0].args.q: Put a value that holds {{ a template }} or ${A_VARIABLE} in quotes, as in"
        ' "{{ name }}".',
        "  plan.yaml:10: load.rate: Write a rate, such as 500, 500/s or 600/min.",
        "  plan.yaml:11: load.agents: A run has one kind of load, but this has rate and agents. Keep one.",
        "  plan.yaml:13: load.sessions: This key is given twice. Keep one.",
        "  plan.yaml:14: slo.p99: A bare number is ambiguous here. Write 250ms or 250s.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "slo: {errors: 1}": "Write 1%",
        "slo: {errors: 1.0}": "ambiguous",
        "slo: {errors: 120%}": "between 0% and 100%",
        "slo: {p999: 1s}": '"p99.9"',
        "slo: {p99.9: 1s, p99_9: 2s}": "twice",
        "load: {rate: '1,500'}": "comma",
        "load: {rate: 0}": "more than 0",
        "load: {rate: true}": "Write a rate",
        "load: {agents: 2.5}": "whole number",
        "load: {sessions: 0}": "at least 1",
        "load: {rate: 1, Rate: 2}": "twice",
        "load: {duration: 30s}": "--mcp-rate",
        "load: {rate: 5, max: 9}": "limits a knee search",
        "load: {think: 3s..1s}": "Swap",
        "load: {stages: [{rate: 1}]}": "stages[0].duration: This is required",
        "load: {stages: [{rate: 1, duration: 1}, {agents: 1, duration: 1}]}": "one kind",
        "rate: 5": "belongs under load",
        "target: {url: 'http://h', command: x}": "one address",
        "target: {url: 'ws://h'}": "must start with",
        "target: {url: 'http://h:99999'}": "port",
        "target: {command: x, headers: {A: b}}": "only a url",
        "target: {command: a | b}": "sh -c",
        "target: {headers: {content-length: 5}}": "Remove it",
        "target: {headers: {A: x, a: y}}": "twice",
        "target: {headers: {Authorization: x}, tokens: y}": "takes one credential",
        "target: {oauth: {client_id: a}}": "client_secret or private_key",
        "workload: [{tool: a, prompt: b}]": "one thing",
        "workload: [{weight: 2}]": "Say what",
        "workload: [{think: 1s}]": "only within",
        "workload: [{tool: a, save: {x: y}}]": "only within",
        "workload: [{flow: f}]": "needs steps",
        "workload: [{flow: f, steps: [{flow: g, steps: [a]}]}]": "do not nest",
        "workload: [{prompt: p, task: true}]": "fits tool",
        "workload: [{tool: a, expect: {regex: '('}}]": "not a regular expression",
        "workload: [{tool: a, args: {n: .inf}}]": "args.n: JSON has no such number",
        "workload:\n- tool: a\n  args:\n    q: {{ a }} and more": "in quotes",
        "load:\n\trate: 5": "plan.yaml:2: This is not valid YAML",
        "a: !!python/object:os.system x": "tags are not read",
        "raw: true\n---\nraw: false": "second document",
        "": "is empty",
        "load:\xa0\n  rate: 5": "no-break space",
        "```yaml\nraw: true\n```": "Remove the lines",
        "- a": "is a mapping",
        "a: &a [*a]": "no finished anchor",
        "a: \0": "not plain text",
    }.items(),
)
def test_a_mistake_is_named(refused, text, expected):
    assert expected in refused(text)


@pytest.mark.parametrize(
    "text",
    [
        'target: {headers: {A: "hunter2\\r\\nB: c"}}',
        "target: {headers: {Authorization Bearer hunter2}}",
        "target: {headers: {Cookie: a, hunter2}}",
        "target: {headers: ['Authorization: hunter2']}",
        "target: {headers: {A: 'hunter2}}",
        "target: {headers: {A: *hunter2}}",
        "target: {headers: {A: !hunter2 x}}",
        "target: {command: x, env: {TOKEN=hunter2}}",
        "target: {command: x, env: {TOKEN: {hunter2: 1}}}",
        "target: {command: 'x --token \"hunter2'}",
        "target: {url: 'https://u:hunter2/x@h/'}",
        "target: {url: 'u:hunter2@h'}",
        "target: {tokens: {hunter2: 1}}",
        "target: {Authorization Bearer hunter2}",
    ],
)
def test_no_message_repeats_a_secret(refused, text):
    assert "hunter2" not in refused(text)


def test_size_nesting_and_aliases_are_bounded(refused):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    assert "limit of" in refused(bomb)
    assert "nested deeper" in refused("a: " + "[" * 100_000)
    assert "nested deeper" in refused("{<<: " * 1000)
    assert "larger than" in refused(b"#" * (5 << 20))
    assert refused("".join(f"k{n}: 1\n" for n in range(60))).endswith("and 10 more")


def test_outside_text_becomes_one_harmless_line():
    assert printable("a\n\x1b[2J\u202e\ud800é") == "a\\n\\x1b[2J\\u202e\\ud800é"
    assert printable("x" * 11, 10) == "x" * 9 + "…"
    assert did_you_mean("SERCH", ["search", "fetch"]) == ' Did you mean "search"?'
    assert did_you_mean("zzz", ["search"]) == ""
