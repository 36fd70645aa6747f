"""Fine-tune a Hugging Face model to classify text, with Trainer. It imports no traind.

    trainctl run -n 2 --max-failures 3 examples/pytorch/finetune.py [--data reviews.csv]

The CSV file has the columns `text` and `label`; without one, sentences are made up. After a
restart it resumes from the last checkpoint in $TRAIND_RUN_DIR.
"""

import argparse
import csv
import itertools
import os
from pathlib import Path

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)


def read_rows(path):
    if path:
        with open(path, newline="", encoding="utf-8-sig") as file:
            return [(row["text"], row["label"]) for row in csv.DictReader(file)]
    things = ["film", "book", "meal", "hotel", "song", "game", "show", "trip"]
    moods = {"positive": "good great fine superb", "negative": "bad awful dull poor"}
    return [
        (f"the {thing} was {word}", label)
        for thing, (label, words) in itertools.product(things, moods.items())
        for word in words.split()
    ]


def last_whole_checkpoint(output):
    """Trainer writes trainer_state.json last, so a checkpoint without it was cut short."""
    states = [
        path for path in output.glob("checkpoint-*/trainer_state.json") if path.stat().st_size
    ]
    steps = [int(path.parent.name.removeprefix("checkpoint-")) for path in states]
    return str(output / f"checkpoint-{max(steps)}") if steps else None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--data")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    rows = read_rows(options.data)
    labels = sorted({label for _, label in rows})
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    samples = [
        {**tokenizer(text, truncation=True), "label": labels.index(label)} for text, label in rows
    ]
    model = AutoModelForSequenceClassification.from_pretrained(
        options.model, id2label=dict(enumerate(labels))
    )

    output = Path(os.environ.get("TRAIND_RUN_DIR", "finetuned"))
    arguments = TrainingArguments(
        output_dir=str(output),
        num_train_epochs=options.epochs,
        per_device_train_batch_size=8,
        save_strategy="epoch",
        save_total_limit=2,
        logging_strategy="epoch",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(model, arguments, train_dataset=samples, processing_class=tokenizer)
    trainer.train(resume_from_checkpoint=last_whole_checkpoint(output))
    trainer.save_model(str(output / "model"))

    total = sum(parameter.double().sum().item() for parameter in model.parameters())
    steps = trainer.state.global_step
    print(f"rank {arguments.process_index} reached step {steps}; its weights sum to {total}")


if __name__ == "__main__":
    main()
