"""Prose and questions that only the evaluation uses. Nothing here is trained on."""

PROSE = (
    "The canal was dug between 1792 and 1799 to carry coal from the pits in the upper valley down to the estuary. It "
    "had nineteen locks and a tunnel of about half a mile, through which the boatmen pushed with their feet. Trade "
    "was good for forty years, but once the railway arrived the tolls no longer paid for repairs, and the last cargo "
    "passed in 1921. Parts of the route were filled in and built over. A society formed in the 1970s has since "
    "restored the lower six miles, which are now used mainly by anglers and by people on holiday.",
    "Bread rises because yeast feeds on the sugars in flour and gives off carbon dioxide, which is trapped by a "
    "stretchy network of proteins. Kneading helps that network to form. If the dough is left somewhere cool, the "
    "process takes longer and the flavour is usually better. In the oven the gas expands quickly, the yeast dies, and "
    "the starch sets, so that the loaf keeps its shape. The crust turns brown only after its surface has dried out "
    "enough to become much hotter than boiling water.",
    "She had promised herself that she would not look back, and she kept the promise as far as the station. There the "
    "train was late, and there was nothing to do but sit on her suitcase and watch the lights go out along the hill. "
    '"You can still change your mind," her brother said. He had carried the heavier bag all the way down and was '
    "trying not to show it. She told him that she knew, and asked whether he had remembered to shut the hens in.",
    "The band's third record was made in eleven days, after their label had refused to pay for more time in the "
    "studio. Reviews were mixed on its release: some writers admired the rough sound, while others thought that the "
    "songs were unfinished. It sold poorly at home but did well in Japan and Australia, where the group toured the "
    "following spring. The drummer left shortly afterwards, citing exhaustion, and was replaced by a friend of the "
    "singer who had never played in public before.",
)
QUESTIONS = (
    "Who painted the Mona Lisa?",
    "How many days are there in a leap year?",
    "What do bees make?",
    "Where is the headquarters of the United Nations?",
    "How do I get a stain out of a shirt?",
    "Tell me about volcanoes.",
)
NAMES = ("Siemens", "Edinburgh", "Pixar", "Chicago", "Nokia", "Thornbury")
