"""Asking the peers about a place (section 4.1.2), on the simulated network."""

import numpy as np
from simnet import HOUR_US, START_US, Network, rows_of

from p2pgrid.agent.now import summarise
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import PERIOD
from p2pgrid.model.times import MINUTE_US
from p2pgrid.protocol.events import Ask

HERE = Position(51.5, 0)


def ask(net, host, within_m):
    answers = []
    host.handle(Ask(HERE, within_m, 15 * MINUTE_US, answers.append))
    net.run_until(lambda: answers, within_s=5)
    return summarise(answers[0], HERE, within_m, 15 * MINUTE_US, START_US + HOUR_US)


def test_the_nodes_in_range_answer_and_the_silent_and_stale_are_named(tmp_path, seed):
    net = Network(tmp_path, seed)
    hosts = [net.host(f"n{n}", position=Position(51.5 + n / 1000, 0)).start() for n in range(20)]
    net.run_until(net.all_alive)
    hosts[0].sample(rows_of([[500, 0], [10, 1], [30, np.nan]], START_US, 10 * MINUTE_US))
    hosts[1].sample(rows_of([40, 3], START_US + 50 * MINUTE_US))
    hosts[2].sample(rows_of([900, 900], START_US - HOUR_US))
    hosts[4].crash()
    hosts[5].sample(rows_of([900, 900], START_US + 50 * MINUTE_US))
    answer = ask(net, hosts[19], within_m=500)
    assert [(node["name"], node["distance_m"], node["state"]) for node in answer["nodes"]] == [
        ("n0", 0, "current"),
        ("n1", 111, "current"),
        ("n2", 222, "stale"),
        ("n3", 334, "no data"),
        ("n4", 445, "no answer"),
    ]
    no2 = {"mean": 30, "min": 10, "max": 40, "count": 3, "nodes": 2, "unit": "µg/m³"}
    assert answer["quantities"]["no2"] == no2
    assert answer["nodes"][0]["latest"] == {"no2": 30, "pm10": 1}


def test_a_node_answers_for_itself_and_an_empty_place_is_empty(tmp_path):
    net = Network(tmp_path, 0)
    host = net.host("alone", position=Position(51.501, 0)).start()
    rows = rows_of([40, 3], START_US + 50 * MINUTE_US)
    rows.columns[PERIOD] = np.array([600.0])
    host.sample(rows)
    quantities = ask(net, host, within_m=200)["quantities"]
    assert {name: found["mean"] for name, found in quantities.items()} == {"no2": 40, "pm10": 3}
    assert ask(net, host, within_m=100)["nodes"] == []
