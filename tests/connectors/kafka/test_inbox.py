from hypothesis import given, settings
from hypothesis import strategies as st

from streamcp_connectors.kafka.inbox import FULL_BYTES, Frontier, Inbox


def stamped(topic, stamps, value=b""):
    return [(stamp, topic, offset, None, value, None) for offset, stamp in enumerate(stamps)]


def test_waits_for_a_topic_that_may_hold_earlier_messages():
    inbox = Inbox("ab")
    inbox.add("a", stamped("a", [1, 5, 9]))
    assert inbox.take(10) == []
    inbox.add("b", stamped("b", [5]))
    assert [message[:2] for message in inbox.take(10)] == [(1, "a"), (5, "a"), (5, "b")]
    assert inbox.take(10) == []
    assert [message[:2] for message in inbox.take(10, drained={"b"})] == [(9, "a")]


def test_a_few_large_messages_fill_it():
    inbox = Inbox("ab")
    inbox.add("a", stamped("a", range(4), bytes(FULL_BYTES // 4)))
    inbox.add("b", stamped("b", range(100)))
    assert (inbox.is_full("a"), inbox.is_full("b")) == (True, False)


def test_a_topic_whose_end_keeps_moving_holds_the_others_up_only_briefly():
    frontier = Frontier()
    answers = [frontier.is_drained(("a", 0), 10 * step, 10 * step + 5, step / 4) for step in range(7)]
    assert answers == [False] * 4 + [True] * 3


def test_a_backlog_holds_the_others_up_however_long_it_takes():
    frontier = Frontier()
    assert frontier.is_drained(("a", 0), 7, 7, 0)
    answers = [frontier.is_drained(("a", 0), position, 1000, position) for position in (7, 500, 999, 1000)]
    assert answers == [False, False, False, True]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 9), max_size=15), min_size=1, max_size=3), st.randoms())
def test_order_does_not_depend_on_how_messages_are_fetched(stamps, random):
    def on_broker():
        return {str(number): stamped(str(number), each) for number, each in enumerate(stamps)}

    topics, expected = on_broker(), []
    while any(topics.values()):
        expected.append(min(filter(None, topics.values()), key=lambda queue: queue[0][0]).pop(0))

    topics, taken = on_broker(), []
    inbox = Inbox(topics)
    while inbox or any(topics.values()):
        if unread := [topic for topic in topics if topics[topic]]:
            topic, count = random.choice(unread), random.randint(1, 6)
            inbox.add(topic, topics[topic][:count])
            del topics[topic][:count]
        taken += inbox.take(random.randint(1, 8), {topic for topic in topics if not topics[topic]})
    assert taken == expected
