"""What one would write without evenkeel: the official async SDK behind a semaphore.

Usage: batch_sdk_baseline.py INPUT OUTPUT BASE_URL
"""

import asyncio
import json
import sys
from pathlib import Path

from openai import AsyncOpenAI

CONCURRENCY = 64


async def main(source: Path, output: Path, base_url: str) -> None:
    client = AsyncOpenAI(base_url=base_url, api_key="unused")
    turns = asyncio.Semaphore(CONCURRENCY)

    async def answer(line: str) -> str:
        request = json.loads(line)
        async with turns:
            completion = await client.chat.completions.create(**request["body"])
        response = {"status_code": 200, "body": completion.to_dict()}
        return json.dumps({"custom_id": request["custom_id"], "response": response}) + "\n"

    answers = await asyncio.gather(*map(answer, source.read_text().splitlines()))
    output.write_text("".join(answers))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]))
