import shutil
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cellmech.figures.own_table.audit_commands import shell_word


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")
@given(st.text(st.characters(min_codepoint=1, max_codepoint=0x5FF)))
@example("it's $(echo no) `echo no` \\ !!")
@example("it's\t$(echo no)\x1b[0m\r\\")
def test_a_shell_reads_a_quoted_name_back_and_no_control_character_is_pasted(name):
    word = shell_word(name)
    assert subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True).stdout == name.encode()
    assert not set(word) & set("\t\r\x03\x15\x1b")
