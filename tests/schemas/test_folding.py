"""Loose folding ignores how a text was typed, and keeps what it says."""
# ruff: noqa: RUF001

import pytest

from goldline.schemas.folding import fold_loosely

SAME = [
    [
        "How many sales are there?",
        "how many sales are there",
        "How many  sales are there .",
        "HOW MANY SALES ARE THERE?!",
    ],
    ["What's the fee?", "What’s the fee ?", "What´s the fee", "whats the fee…", "“What`s the fee?”"],
    ['Who is "Bob"?', "Who is 'Bob'?", "Who is « Bob » ?", "Who is „Bob“", "Who is Bob"],
    ["Is auto top-up on?", "is auto top up on", "Is auto top‑up on", "Is auto top–up on"],
    ["It failed - I paid", "It failed—I paid", "It failed, I paid.", "It failed--I paid", "It failed;I paid"],
    ["a 5-year e-mail on covid-19", "A 5 year e mail on COVID 19."],
    ["Is age > 5?", "is age>5", "Is age >5."],
    ["x - y", "x-y", "x − y."],
    ["In May, 5 came: 1, 2.", "in may 5 came 1 2"],
    ["Wait...5 more", "wait 5 more"],
    ["Thanks!", "thanks", "Thanks !", "Thanks!!!"],
    ["你好，世界。", "你好,世界", "你好 世界！", "「你好、世界」"],
    ["كم عدد المبيعات؟", "كم عدد المبيعات", "كم، عدد المبيعات ?"],
    ["यह क्या है।", "यह क्या है?", "यह-क्या है"],
    ["¿Qué tal?", "Que\u0301 tal", "Ｑｕé ｔａｌ？"],
    ["I love it ❤\ufe0f", "I love it ❤", "I love it ❤\ufe0e!"],
    ["İstanbul", "istanbul", "ISTANBUL"],
    ["Who won in 2020?", "Who won in 2020!", "Who won in 2020!?", '"Who won in 2020!!"'],
    ["北京-上海", "北京 上海", "北京—上海"],
    ["Is 2³ in m²?", "is 2^3 in m2"],
]
DIFFERENT = [
    ["a < 5", "a > 5", "a >= 5", "a = 5", "a != 5", "a := 5", "a 5", "a ≥ 5"],
    ["add -5", "add 5", "add +5", "add .5", "add 5!", "add 5%", "add $5", "add €5", "add -.5", "add -$5"],
    ["1.5", "1,5", "1 5", "15", "1:5", "1-5", "1/5"],
    ["Learn C", "Learn C++", "Learn C#", "Learn C--"],
    ["x - y", "x + y", "x y", "xy", "x -> y", "x * y"],
    ["total - 5", "total 5", "total + 5"],
    ["What is n!", "What is n", "What is !n", "What is -n"],
    ["f(x)", "f'(x)", "f''(x)"],
    ["(a + b) * c", "a + (b * c)"],
    ["a[1:]", "a[:1]", "a[1]", "a[-1]"],
    ["rm -rf", "rm --rf", "rm rf"],
    ["I got an A-", "I got an A", "I got an A+"],
    ["答案是-5", "答案是5", "答案是x-5", "答案是x5", "答案是x 5"],
    ["気温は-3度です", "気温は3度です"],
    ["求-x的值", "求x的值", "求x!的值", "求-sin x的值", "求sin x的值", "求x-y的值", "求x y的值"],
    ["อุณหภูมิ-5องศา", "อุณหภูมิ5องศา", "อุณหภูมิ-๕องศา", "อุณหภูมิ๕องศา", "๑.๕", "๑๕"],
    ["cd ..", "cd .", "cd ../a", "cd ./a", "cd /a", "cd ../..", "cd ../"],
    ["Is 2020! even", "Is 2020 even", "2021!/2020!", "2021!/2020"],
    ["2³", "23", "2₃", "2⁻³", "2-3", "1½", "11⁄2"],
    ["now here", "nowhere"],
    ["?", "!", "...", "。", '"', ""],
]


@pytest.mark.parametrize("texts", SAME, ids=range(len(SAME)))
def test_texts_that_differ_in_typing_alone_are_equal(texts):
    assert [fold_loosely(text) for text in texts] == [fold_loosely(texts[0])] * len(texts)


@pytest.mark.parametrize("texts", DIFFERENT, ids=range(len(DIFFERENT)))
def test_signs_that_carry_meaning_keep_texts_apart(texts):
    folded = [fold_loosely(text) for text in texts]
    assert list(dict.fromkeys(folded)) == folded
