from encamp.engine.excerpt import Excerpt


def test_a_line_is_held_back_until_it_is_whole():
    excerpt = Excerpt()
    excerpt.add(b"caf\xc3")
    assert str(excerpt) == ""
    excerpt.add(b"\xa9\nhalf a sec")
    assert str(excerpt) == "café\n"


def test_a_long_output_keeps_whole_lines_of_its_start_and_end_and_counts_the_rest():
    lines, excerpt = [f"{number:0999}\n" for number in range(3000)], Excerpt()
    for line in lines:
        excerpt.add(line.encode())
    kept = str(excerpt).splitlines(keepends=True)
    assert kept == [*lines[:131], "[1,952,000 bytes are left out here]\n", *lines[-917:]]
