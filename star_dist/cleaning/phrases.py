"""The set phrases of mail and of surveys, in the commonest languages."""

import re

GREETING = (
    r"(?i:hi|hello|hey|dear|greetings|good (?:morning|afternoon|evening|day)|hallo|liebe[rs]?"
    r"|guten (?:tag|morgen|abend)|sehr geehrte[rs]?|hola|estimad[oa]s?|querid[oa]|buen[oa]s \w+"
    r"|bonjour|bonsoir|salut|cher|chère|ciao|gentile|buongiorno|olá|prezad[oa]|car[oa]|beste"
    r"|geachte|hej|hei|dzień dobry|здравствуйте|привет|уважаем(?:ый|ая))"
)
SIGN_OFF = (
    r"(?i:(?:(?:with|many|thanks|thank you)(?: and| &|,)? )?(?:(?:kind|warm|best)(?:est)? )?"
    r"(?:regards|wishes)|(?:all the |very )?best|(?:many )?thanks(?: again| a lot| in advance)?"
    r"|thank you(?: very much| in advance)?|cheers|(?:yours )?(?:sincerely|faithfully|truly)"
    r"|(?:sincerely )?yours|respectfully|warmly|take care|(?:talk|speak) soon|thx|rgds|br"
    r"|mfg|vg|lg|(?:vielen )?danke?"
    r"|(?:mit )?(?:(?:freundlich|best|viel|lieb|herzlich|schön)e[nm]? )?gr[uü](?:ß|ss)(?:en?)?"
    r"|(?:un )?(?:cordial )?saludos?(?: cordiales)?|atentamente|(?:muchas )?gracias|merci"
    r"|(?:bien )?cordialement|bien à vous|(?:cordiali |distinti )?saluti|grazie|atenciosamente"
    r"|cumprimentos|obrigad[oa]|(?:met )?(?:vriendelijke )?groet(?:en)?|mvh|pozdrawiam"
    r"|med v[äe]nliga? h[äi]ls\w+|z poważaniem|saygılarımla|с уважением|спасибо|此致|敬礼|谢谢"
    r"|祝好|よろしくお願い(?:いた)?します|감사합니다)"
)
WROTE = re.compile(
    r"\b(?:wrote|writes|schrieb|écrit|escribió|scritto|escreveu|schreef|skrev|napisał|написал)"
    r"|写道|書きました"
)
HEADER = re.compile(
    r"\*?(?:from|to|b?cc|reply-to|sent|date|von|an|gesendet|datum|de|à|envoyé|para|enviado(?: el)?"
    r"|fecha|da|inviato|van|aan|verzonden|от|кому|发件人|收件人|发送时间|差出人|宛先) ?[:：]",
    re.IGNORECASE,
)
# These are the words of disclaimers, banners, footers and automatic replies.
ABOUT_THE_MAIL = re.compile(
    r"\b(?:this (?:e-?mail|message|communication)|transmission|confiden[tcz]i|privileged|addressee"
    r"|intended (?:recipient|only|solely)|the sender|disclaimer|liability|viruses|sent from"
    r"|sent (?:via|with|using)|get outlook|to unsubscribe|follow us|visit (?:us|our)|our newsletter"
    r"|rights reserved|registered (?:in|office)|privacy (?:policy|notice)|before printing"
    r"|for (?:contacting|reaching out|getting in touch)|(?:do not|above this line|please) reply"
    r"|your ticket|(?:member of )?our (?:support )?team|get(?:ting)? back to (?:you|us)|please rate"
    r"|business days?|(?:opening|office) hours|tel\b|fax\b|www\.|ltd\b|gmbh|diese (?:e-mail|nachr)"
    r"|vertraulich|absender|gesendet|este (?:mensaje|correo)|destinat[aá]|enviado d|ce message"
    r"|envoyé de|questo messaggio|inviato da|esta mensagem|dit bericht|vertrouwelijk|конфиденц)"
    r"|©|本邮件|此邮件|保密|发自我的|このメール|本メール",
    re.IGNORECASE,
)
# These are the words of error messages, and of the fields in which forms ask for the issue.
PROBLEM = re.compile(
    r"(?<!\bin )(?<!\bpor )\berr(?:ors?|eur|ore|o|no)?(?![a-z-])|exception|\b(?:fail|fatal|denied"
    r"|declined|rejected|refused|invalid|expired|timed? ?out|unable|could ?n[o']t|not found|crash"
    r"|blocked|broken|fehler|fehlgeschlagen|échec|échoué|fall[oó]|ошибка)|错误|失败|エラー"
    r"|\b(?:reason|subject|topic|issue|problem|category|type|status|code|betreff|grund|objet"
    r"|motif|asunto|motivo) ?:",
    re.IGNORECASE,
)
